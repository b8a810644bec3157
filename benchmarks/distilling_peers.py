"""The teacher of distilling.py in other runtimes, from what `convert` wrote. Each is called with requests."""

import numpy as np
import speed_peers
import torch
import transformers
from safetensors.torch import load_file


class _Logits(torch.nn.Module):
    """A converted classifier: the mean of the tokens, scaled to a length of 1, and a dense layer."""

    def __init__(self, folder):
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(folder)
        dense = load_file(next(folder.glob("*_Dense/model.safetensors")))
        self.weight, self.bias = (torch.nn.Parameter(dense[f"linear.{name}"]) for name in ("weight", "bias"))

    def forward(self, ids, mask):
        total = (self.encoder(ids, attention_mask=mask).last_hidden_state * mask[..., None]).sum(1)
        return torch.nn.functional.normalize(total) @ self.weight.T + self.bias


def write_onnx(folder, out):
    out.mkdir(exist_ok=True)
    speed_peers.write_onnx(_Logits(folder), ["ids", "mask"], out / "exact.onnx", out / "int8.onnx")


class Transformers:
    def __init__(self, folder):
        self._tokenizer, self._model = (
            transformers.AutoTokenizer.from_pretrained(folder),
            _Logits(folder).eval(),
        )

    def __call__(self, requests):
        batches = (self._tokenizer(x, padding=True, truncation=True, return_tensors="np") for x in requests)
        return np.concatenate([self._logits(x["input_ids"], x["attention_mask"]).argmax(1) for x in batches])

    @torch.inference_mode()
    def _logits(self, ids, mask):
        return self._model(torch.from_numpy(ids), torch.from_numpy(mask)).numpy()


class OnnxRuntime(Transformers):
    def __init__(self, folder, path):
        self._session = speed_peers.onnx_session(path)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def _logits(self, ids, mask):
        return self._session.run(None, {"ids": ids, "mask": mask})[0]
