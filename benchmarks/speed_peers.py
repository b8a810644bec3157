"""The peers in speed.py. Each is called with a case, and gives an array to compare."""

import json
import logging
import os
import pickle
import sys
import warnings
from itertools import cycle

import numpy as np
import torch
import transformers
from speed_ours import Asked

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # Importing it then fails, and OpenVINO goes on without it.
INPUTS, ROWS = ["input_ids", "attention_mask", "token_type_ids"], 8
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
THREADS = len(os.sched_getaffinity(0))
torch.set_num_threads(THREADS)


class _States(torch.nn.Module):
    def __init__(self, folder):
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(folder).eval()
        self._options = {"use_mems": False} if self.model.config.model_type == "xlnet" else {}

    def forward(self, ids, mask, segments):
        return self.model(
            ids, attention_mask=mask, token_type_ids=segments, **self._options
        ).last_hidden_state


def write_onnx(module, inputs, exact, int8, outputs=()):
    """`inputs` name the token ids, the mask, and perhaps the segments."""
    from onnxruntime.quantization import quantize_dynamic

    ids, axes = (
        torch.ones((2, 5), dtype=torch.int64),
        {x: {0: "rows", 1: "length"} for x in (*inputs, *outputs)},
    )
    example = (ids, ids.tril(3), ids * 0)[: len(inputs)]  # with padding, so that the mask is traced
    with warnings.catch_warnings(action="ignore"):
        names = {"input_names": inputs, "output_names": outputs}
        torch.onnx.export(module.eval(), example, exact, **names, dynamic_axes=axes, dynamo=False)
    logging.disable()  # it warns of every integer tensor
    quantize_dynamic(exact, int8, per_channel=True, reduce_range=True)  # as advised without VNNI


def write_embedder(model, out):
    """Infinity would prefer any second file that ends in .onnx."""
    (module := _States(model)).model.save_pretrained(out)
    transformers.AutoTokenizer.from_pretrained(model).save_pretrained(out)
    settings = out / "tokenizer_config.json"  # Infinity's older transformers knows the class by another name.
    settings.write_text(settings.read_text().replace("TokenizersBackend", "PreTrainedTokenizerFast"))
    # XLNet has no limit on positions, which Infinity takes for a window of -1 unless it is given one.
    kinds = {"": "Transformer", "1_Pooling": "Pooling"}
    modules = [
        {"name": x, "path": path, "type": f"sentence_transformers.models.{x}"} for path, x in kinds.items()
    ]
    (out / "1_Pooling").mkdir()
    for name, content in {
        "modules.json": modules,
        "sentence_bert_config.json": {"max_seq_length": 512},
        "1_Pooling/config.json": {"word_embedding_dimension": module.model.config.hidden_size},
    }.items():
        (out / name).write_text(json.dumps(content))
    write_onnx(module, INPUTS, out / "model.onnx", out / "int8", ["last_hidden_state"])


def onnx_session(path):
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


class _Embedder(Asked):
    """It sorts a request by length, and runs 8 rows at a time."""

    def __init__(self, folder):
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def embed(self, texts):
        encoded = self._tokenizer(texts, padding=True, padding_side="right", return_token_type_ids=True)
        columns = [np.array(encoded[name]) for name in INPUTS]
        order, parts = np.argsort(lengths := columns[1].sum(1)), []
        for rows in np.split(order, range(ROWS, len(order), ROWS)):
            inputs = [column[rows, : lengths[rows[-1]]] for column in columns]
            parts.append(np.einsum("btd,bt->bd", self._states(inputs), inputs[1].astype("float32")))
        return np.concatenate(parts)[order.argsort()]


class Transformers(_Embedder):
    def __init__(self, folder):
        super().__init__(folder)
        self._model = _States(folder)

    @torch.inference_mode()
    def _states(self, inputs):
        return self._model(*map(torch.from_numpy, inputs)).numpy()


class OnnxRuntime(_Embedder):
    def __init__(self, folder, path):
        super().__init__(folder)
        self._session = onnx_session(path)

    def _states(self, inputs):
        return self._session.run(None, dict(zip(INPUTS, inputs, strict=True)))[0]


class OpenVino(_Embedder):
    def __init__(self, folder, precision):
        import openvino

        super().__init__(folder)
        settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision}
        self._model = openvino.Core().compile_model(folder / "model.onnx", "CPU", settings)

    def _states(self, inputs):
        return self._model(inputs)[0]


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
