"""Our side of speed.py. Each class is called with a case, and gives an array to compare."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
from served import serving

from xlnet_ernie.cli.process import use_onednn
from xlnet_ernie.client import Client

OUTPUTS = {"serving_default": "probabilities", "embed": "embedding"}


class InProcess:
    """An export, loaded and run as the server does it."""

    def __init__(self, versions, signature, plain=False):
        from xlnet_ernie.runtime.graph_model import GraphModel
        from xlnet_ernie.runtime.litert.stored import read_litert_model

        self._model = GraphModel(versions / "1", None if plain else read_litert_model(versions / "1"))
        self._signature = signature

    def __call__(self, case):
        replies = [self._model.run(self._signature, {"text": texts}) for texts in case["requests"]]
        return np.concatenate([reply[OUTPUTS[self._signature]] for reply in replies])


class Served(ExitStack):
    """`serve` with its defaults, and our client. With `clients`, each text is a request of its own."""

    def __init__(self, versions):
        super().__init__()
        server = self.enter_context(serving(versions))
        self.pid, self._client = server.process.pid, self.enter_context(Client(server.target, timeout=600))

    def __call__(self, case):
        if "clients" not in case:
            return np.concatenate([self._embed(texts) for texts in case["requests"]])
        with ThreadPoolExecutor(case["clients"]) as pool:
            return np.concatenate(list(pool.map(self._embed, ([x] for xs in case["requests"] for x in xs))))

    def _embed(self, texts):
        return self._client.predict({"text": texts}, "embed")["embedding"]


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
