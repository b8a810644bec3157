"""Our side of speed.py. Each class is called with a case, and gives an array to compare."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context

import grpc
import numpy as np
from served import serving
from speed_turns import megabytes

from xlnet_ernie.cli.process import use_onednn
from xlnet_ernie.client import Client


class Asked:
    """It gives vectors of length 1. With `clients`, requests overlap, and it gives the seconds of each."""

    def __call__(self, case):
        if "clients" in case:
            with ThreadPoolExecutor(case["clients"]) as pool:
                return list(pool.map(self._timed, case["requests"]))
        vectors = np.concatenate([self.embed(texts) for texts in case["requests"]])
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def _timed(self, texts):
        started = time.perf_counter()
        self.embed(texts)
        return time.perf_counter() - started


class Served(Asked, ExitStack):
    """`serve` with its defaults, and our client."""

    def __init__(self, versions, *flags):
        super().__init__()
        server = self.enter_context(serving(versions, *flags))
        self.pid, self._client = server.process.pid, self.enter_context(Client(server.target, timeout=600))

    def embed(self, texts):
        return self._client.predict({"text": texts}, "embed")["embedding"]


class InPython(Asked):
    """What `predict`, `evaluate` and the scoring in training run."""

    def __init__(self, model):
        use_onednn()
        import xlnet_ernie as xe

        self.embed = xe.TextEncoder.from_pretrained(model).embed


class InProcess:
    """An export, loaded and run as the server does it. It gives the seconds that its blocks took."""

    def __init__(self, versions):
        from xlnet_ernie.runtime.graph_model import GraphModel
        from xlnet_ernie.runtime.litert.interpreter import LiteRTRunner
        from xlnet_ernie.runtime.litert.stored import read_litert_model

        def timed(*arguments, run=LiteRTRunner.__call__):
            started, rows = time.perf_counter(), run(*arguments)
            self._seconds += time.perf_counter() - started
            return rows

        LiteRTRunner.__call__ = timed
        self._model = GraphModel(versions / "1", read_litert_model(versions / "1"))

    def __call__(self, case):
        self._seconds = 0
        for texts in case["requests"]:
            self._model.run("embed", {"text": texts})
        return self._seconds


class Tokenizing:
    def __init__(self, model):
        import xlnet_ernie as xe

        self._tokenizer = xe.TextEncoder.from_pretrained(model).tokenizer

    def __call__(self, case):
        return len([self._tokenizer.encode(texts) for texts in case["requests"]])


def _answer_nothing(ports):
    method = grpc.unary_unary_rpc_method_handler(lambda *_: b"")
    server = grpc.server(
        ThreadPoolExecutor(), [grpc.method_handlers_generic_handler("Empty", {"Call": method})]
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    ports.put(port)
    server.wait_for_termination()


class EmptyCall(ExitStack):
    def __init__(self):
        super().__init__()
        ports = (spawn := get_context("spawn")).SimpleQueue()
        (server := spawn.Process(target=_answer_nothing, args=[ports])).start()
        self.callback(server.kill)
        channel = grpc.insecure_channel(f"127.0.0.1:{ports.get()}", [("grpc.enable_http_proxy", 0)])
        self._call = self.enter_context(channel).unary_unary("/Empty/Call")

    def __call__(self, case):
        return len([self._call(b"") for _ in case["requests"]])


def idle_tensorflow():
    """The MB of a process that has run one op."""
    import tensorflow as tf

    tf.add(1, 1)
    return megabytes("self", "VmRSS")


class Pretraining:
    """The steps of `pretrain`."""

    def __init__(self, folder, corpus, settings):
        use_onednn()
        import xlnet_ernie as xe

        self._trainer = xe.Pretrainer.from_pretrained(folder / "ours", ["permutation_lm"], **settings)
        self._runner = self._trainer.begin(xe.Corpus(corpus).prepared(self._trainer.tokenizer))

    def __call__(self, case):
        if case != "loss":
            return self._runner.advance()["loss"]
        trainer, task = self._trainer, self._trainer.task_set.tasks["permutation_lm"]
        batch = task.batch(self._runner.text, trainer.shape, trainer.recipe.batch_size, 0, 0)
        score = self._runner.objectives[task.name].score(batch, None, training=False)[0][task.name]
        return float(score.loss / score.count)
