"""A user's subclass, which serves any function. Without the backbone in it, a graph is saved in a moment."""

from functools import cache

import tensorflow as tf

import xlnet_ernie as xe
from tests.samples import checkpoint
from xlnet_ernie.models.weights import build_backbone
from xlnet_ernie.runtime.signature import Signature

_start = cache(checkpoint)


class Custom(xe.TextEncoder):
    def __init__(self, function, backbone=None):
        start = _start("ernie")
        super().__init__(backbone or build_backbone(start.config, start.backbone), start.tokenizer)
        self._serve = lambda text: function(self, text)

    def signatures(self):
        return {"serving_default": Signature(("text",), self._serve)}


def lengths(text):
    return tf.cast(tf.strings.length(text), tf.float32)


def scaled(model, text):
    return {"x": lengths(text) * model.backbone.word_embeddings[0, 0]}
