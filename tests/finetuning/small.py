"""One-layer models that learn a toy task in a few dozen steps."""

import keras

import xlnet_ernie as xe
from tests.corpus.samples import sentencepiece, wordpiece
from tests.samples import ENCODER
from xlnet_ernie.checkpoints.checkpoint import Checkpoint


def untrained(backbone, **changes):
    keras.utils.set_random_seed(0)
    tokenizer = sentencepiece() if backbone == "xlnet" else wordpiece()
    sizes = ENCODER | {"layers": 1, "initializer_range": 0.2} | changes
    return Checkpoint(
        xe.EncoderConfig.of_size(backbone, "tiny", tokenizer.vocab_size, **sizes), tokenizer, {}
    )


def train(model, batches, epochs=6):
    model.compile(optimizer=xe.optimizer(2e-2, steps=epochs * len(batches)))
    model.optimizer.build(model.trainable_variables)
    model.fit(batches.repeat(epochs), verbose=0)
    return model
