"""The peers in speed.py. Each is called with a case, and gives an array to compare."""

import logging
import os
import pickle
import warnings
from itertools import cycle

import numpy as np
import torch
import transformers

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
THREADS = len(os.sched_getaffinity(0))
torch.set_num_threads(THREADS)


class _Probabilities(torch.nn.Module):
    def __init__(self, folder):
        super().__init__()
        self.model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)

    def forward(self, ids, segments):
        return self.model(ids, token_type_ids=segments, use_mems=False).logits.softmax(-1)


class Classifier:
    """Gets token ids, where we get text."""

    def __init__(self, folder, compiled=False):
        self._model = _Probabilities(folder).eval()
        for layer in self._model.model.transformer.layer if compiled else ():
            layer.compile(dynamic=False)  # The layers share one compilation for each shape.

    @torch.no_grad()
    def __call__(self, case):
        return self._model(torch.from_numpy(case["ids"]), torch.from_numpy(case["segments"]))


def write_onnx(folder, out):
    from onnxruntime.quantization import quantize_dynamic

    out.mkdir()
    exact, int8 = out / "exact.onnx", out / "int8.onnx"
    names, example = ["ids", "segments"], torch.ones((2, 5), dtype=torch.int64)
    axes = {name: {0: "rows", 1: "length"} for name in names}
    with warnings.catch_warnings(action="ignore"):
        model = _Probabilities(folder).eval()
        torch.onnx.export(
            model, (example, example * 0), exact, input_names=names, dynamic_axes=axes, dynamo=False
        )
    logging.disable()  # it warns of every integer tensor
    quantize_dynamic(exact, int8, per_channel=True, reduce_range=True)  # as advised without VNNI


class Onnx:
    def __init__(self, path):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def __call__(self, case):
        return self._session.run(None, {name: case[name] for name in ("ids", "segments")})[0]


class Embedder:
    """Pads each batch. With `sorted_by`, it sorts a request and runs that many rows at a time."""

    def __init__(self, folder, sorted_by=None):
        self._tokenizer, self._sorted_by = transformers.AutoTokenizer.from_pretrained(folder), sorted_by
        self._model = transformers.AutoModel.from_pretrained(folder).eval()
        self._options = {"use_mems": False} if self._model.config.model_type == "xlnet" else {}

    def __call__(self, case):
        return np.concatenate([self._request(texts) for texts in case["requests"]])

    def _request(self, texts):
        if not self._sorted_by:
            return self._batch(texts)
        order = np.argsort([len(ids) for ids in self._tokenizer(texts)["input_ids"]])
        batches = np.split(order, range(self._sorted_by, len(order), self._sorted_by))
        return np.concatenate([self._batch([texts[row] for row in rows]) for rows in batches])[
            order.argsort()
        ]

    @torch.inference_mode()
    def _batch(self, texts):
        inputs = self._tokenizer(texts, padding=True, return_tensors="pt", return_token_type_ids=True)
        real = inputs["attention_mask"][..., None]
        return (
            (self._model(**inputs, **self._options).last_hidden_state * real).sum(1) / real.sum(1)
        ).numpy()


class Pretraining:
    """Its batches are made beforehand, where ours are made as it runs."""

    def __init__(self, folder):
        batches, reuse_len = pickle.loads((folder / "batches.pickle").read_bytes())
        self._batches = [{name: torch.from_numpy(x) for name, x in batch.items()} for batch in batches]
        self._coming, self._memory = cycle(self._batches), None
        self._model = transformers.XLNetLMHeadModel.from_pretrained(folder / "peer", reuse_len=reuse_len)
        self._optimizer = torch.optim.AdamW(self._model.parameters(), 1e-4, fused=True)

    def __call__(self, case):
        if case == "loss":
            with torch.no_grad():
                return self._model.eval()(**self._batches[0]).loss.item()
        outputs = self._model.train()(**next(self._coming), mems=self._memory, use_mems=True)
        outputs.loss.backward()
        torch.nn.utils.clip_grad_norm_(self._model.parameters(), 1.0)
        self._optimizer.step()
        self._optimizer.zero_grad()
        self._memory = outputs.mems
        return outputs.loss.item()
