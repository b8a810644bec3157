"""A short check that this machine's devices train, resume, export and serve, on the demo's texts."""

import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

import keras
import numpy as np

from xlnet_ernie.client import Client
from xlnet_ernie.corpus.source import Corpus
from xlnet_ernie.data.examples import read_examples
from xlnet_ernie.demo.texts import write_files
from xlnet_ernie.exporting.saved_model import export
from xlnet_ernie.pretraining.pretrainer import Pretrainer
from xlnet_ernie.runtime.encoder import TextEncoder
from xlnet_ernie.server import Server
from xlnet_ernie.training.resuming import Checkpoints
from xlnet_ernie.training.strategy import choose_strategy

STEPS, ROWS_PER_REPLICA, LENGTH, TEXTS_SERVED = 40, 16, 64, 32
# A GPU adds in no fixed order, and rounds products. So these are shares: of how far training moved the
# weights, and of the largest entry of an embedding.
RESUMED_WITHIN, SERVED_WITHIN = 0.05, 0.01


class Check(NamedTuple):
    name: str
    passed: bool
    found: str


class _Watch(keras.callbacks.Callback):
    def __init__(self) -> None:
        super().__init__()
        self.times: list[float] = []
        self.losses: list[float] = []

    def on_train_begin(self, logs: object = None) -> None:
        self.start = _flat(self.model)

    def on_train_batch_end(self, batch: int, logs: dict[str, Any]) -> None:
        self.times.append(time.perf_counter())
        self.losses.append(logs["loss"])


def checks(folder: Path, size: str, precision: str, tpu: str | None) -> Iterator[Check]:
    """Each as soon as it is made."""
    strategy, files = choose_strategy(tpu), write_files(folder)
    corpus, rows = Corpus(files.corpus), ROWS_PER_REPLICA * strategy.num_replicas_in_sync
    settings: dict[str, Any] = {"size": size, "precision": precision, "batch_size": rows, "steps": STEPS}
    settings |= {"vocab_size": 2_000, "length": LENGTH, "mem_len": LENGTH // 2, "xla": True}

    def trained() -> tuple[Pretrainer, _Watch]:
        """The first run leaves a checkpoint half way, and the second goes on from it."""
        keras.utils.set_random_seed(0)
        with strategy.scope():
            trainer = Pretrainer.from_scratch(corpus, ["permutation_lm"], held_out_rows=16, **settings)
        checkpoints, watch = Checkpoints(folder / "checkpoints", every=STEPS // 2, at_end=False), _Watch()
        trainer.fit(corpus, callbacks=[watch], checkpoints=checkpoints, verbose=0)
        return trainer, watch

    unbroken, watch = trained()
    first, last = watch.losses[0], fmean(watch.losses[-STEPS // 4 :])
    speed, replicas = rows * LENGTH / median(np.diff(watch.times)), unbroken.replicas
    where = f"{replicas.count} x {replicas.hardware()} in {precision}"
    yield Check(
        "train", last < first, f"loss {first:.2f} to {last:.2f}, {speed:,.0f} tokens a second on {where}"
    )

    resumed, again = trained()
    gap = np.linalg.norm(_flat(resumed) - _flat(unbroken)) / np.linalg.norm(_flat(unbroken) - watch.start)
    found = f"after {len(again.losses)} more steps, {gap:.1e} from the unbroken run"
    yield Check("resume", len(again.losses) < STEPS and bool(gap < RESUMED_WITHIN), found)

    resumed.save_pretrained(folder / "model")
    model = TextEncoder.from_pretrained(folder / "model")
    versions = export(model, folder / "served").parent
    texts = [example.text for example in read_examples(files.held_out)[:TEXTS_SERVED]]
    with Server(versions) as server, Client(f"127.0.0.1:{server.port}", versions.name) as client:
        served, expected = client.predict({"text": texts})["embedding"], model.embed(texts)
    gap = np.abs(served - expected).max() / np.abs(expected).max()
    yield Check(
        "export, serve", bool(gap < SERVED_WITHIN), f"embeddings over gRPC {gap:.1e} from the model's"
    )


def _flat(model: keras.Model) -> np.ndarray:
    return np.concatenate([each.numpy().ravel() for each in model.trainable_variables])
