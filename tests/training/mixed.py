"""A program that trains a classifier and permutation LM together, and may kill itself."""

import os
import signal

import keras
import numpy as np

import xlnet_ernie as xe
from tests.finetuning.small import untrained
from tests.samples import labelled
from xlnet_ernie.pretraining.objective import SelfSupervised, add_heads
from xlnet_ernie.pretraining.tasks.rows import Shape
from xlnet_ernie.pretraining.tasks.text import Text
from xlnet_ernie.training.batches import source_of
from xlnet_ernie.training.schedule import Schedule
from xlnet_ernie.training.trainer import Trainer

STAGES = [{"permutation_lm": 2}, {"permutation_lm": 3, "classify": 4}]


def trainer_for(corpus_file, strategy):
    keras.utils.set_random_seed(0)
    start, task, (texts, labels) = (
        untrained("xlnet", dropout=0.1, mem_len=6),
        xe.tasks.PermutationLM(),
        labelled(11),
    )
    with strategy.scope():
        model = xe.TextClassifier.from_pretrained(start, sorted(set(labels)))
        add_heads(model, task)
        model.compile(xe.optimizer(1e-2, steps=9))
    corpus = xe.Corpus(corpus_file).prepared(model.tokenizer)
    text = Text(corpus.train, corpus.tokenizer, held_out=False)
    objectives = [
        model.objective(source_of(model.dataset(texts, labels, batch_size=4))),
        SelfSupervised(model, task, text, Shape("xlnet", 16, 8), batch_size=4),
    ]
    return Trainer(model, objectives, Schedule(STAGES))


def main(corpus_file, folder, part):
    """The first part makes an unbroken run, and dies in a second one. The other part takes that up."""
    strategy = xe.choose_strategy()
    assert strategy.num_replicas_in_sync == 2
    trainer, checkpoints = trainer_for(corpus_file, strategy), xe.Checkpoints(f"{folder}/broken", every=5)
    if part == "resume":
        trainer.fit(9, checkpoints=checkpoints, verbose=0)
        assert checkpoints.resumed_from == 5
        return
    variables = [*trainer.model.variables, *trainer.model.optimizer.variables]
    start = [variable.numpy() for variable in variables]
    trainer.fit(9, checkpoints=xe.Checkpoints(f"{folder}/whole"), verbose=0)
    for layer in (*trainer.model.heads.values(), trainer.model.backbone.blocks[0]):
        before = [
            value for variable, value in zip(variables, start, strict=True) if variable is layer.weights[-1]
        ]
        assert not np.array_equal(*before, layer.weights[-1].numpy())

    # Back to the start, which saves tracing the steps again.
    for variable in trainer.model.optimizer.variables:
        variable.assign(np.zeros(variable.shape))
    for variable, value in zip(variables, start, strict=True):
        variable.assign(value)
    trainer.step = 0
    trainer.set_state({})
    die = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda step, logs: step == 6 and os.kill(os.getpid(), signal.SIGKILL)
    )
    trainer.fit(9, [die], checkpoints, verbose=0)
