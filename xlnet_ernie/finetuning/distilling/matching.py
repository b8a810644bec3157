"""What a student is held to: its teacher's states at every token, its embedding, and each head's outputs.

The states alone would let copied heads work, and are all that a head of the user's own gets. A narrower
student learns the first entries of each of the teacher's vectors.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import tensorflow as tf

from xlnet_ernie.finetuning.head import Head
from xlnet_ernie.finetuning.sentence_head import SentenceHead
from xlnet_ernie.finetuning.tasks.classify.task import ClassifyHead
from xlnet_ernie.finetuning.tasks.qa.spans import EXCLUDED
from xlnet_ernie.finetuning.tasks.qa.task import AnswerHead, ImportedAnswerHead
from xlnet_ernie.finetuning.tasks.tag.task import TagHead
from xlnet_ernie.layers.attention import View
from xlnet_ernie.layers.basic import gather_rows
from xlnet_ernie.models.backbone import Backbone
from xlnet_ernie.runtime.embedder import pool
from xlnet_ernie.runtime.encoder import TextEncoder
from xlnet_ernie.runtime.windows import scaled

TEMPERATURE = 2.0  # It shows the student which wrong answers come close (Hinton et al., 2015).
LAST_LAYER, VECTORS, TAGS = 3.0, 2.0, 3.0  # weights, beside 1 for another layer and for a head's answer
Tensors = Mapping[str, tf.Tensor]
Error = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]  # [B], from the teacher's values and the student's
Match = tuple[str, tf.Tensor, Error]


class Matching(NamedTuple):
    """What is compared on one kind of row."""

    heads: Sequence[str]
    embeds: bool
    every_layer: bool
    states_weight: float

    def wanted(self, teacher: TextEncoder, own: Tensors, inputs: Tensors, places: tf.Tensor) -> Tensors:
        """From the teacher's `own` inputs, in the order of the student's `inputs`, which lie at `places`."""
        layers = _layers(teacher.backbone, own, self.every_layer)
        placed = gather_rows(layers, places)
        matches = self._matches(teacher, layers[:, :, -1], own["padding_mask"], placed[:, :, -1], inputs)
        return {"states": tf.cast(placed, tf.float16)} | {name: values for name, values, _ in matches}

    def losses(self, student: TextEncoder, batch: Tensors) -> tf.Tensor:
        """[B], for a batch of the student's inputs and all that is `wanted`."""
        layers, real = _layers(student.backbone, batch, self.every_layer), batch["padding_mask"]
        counted = tf.cast(real, tf.float32)[:, :, None, None]
        wanted = tf.cast(batch["states"][..., : layers.shape[-1]], tf.float32)
        by_layer = _relative_error(wanted * counted, layers * counted, axis=(1, 3))
        weights = tf.constant([*[1.0] * (layers.shape[2] - 1), LAST_LAYER])
        losses = self.states_weight * tf.reduce_sum(by_layer * weights, axis=1) / tf.reduce_sum(weights)
        for name, values, error in self._matches(student, layers[:, :, -1], real, layers[:, :, -1], batch):
            losses += error(batch[name], values)
        return losses

    def _matches(
        self, model: TextEncoder, hidden: tf.Tensor, real: tf.Tensor, placed: tf.Tensor, inputs: Tensors
    ) -> Iterator[Match]:
        """`hidden` and `real` are in the model's own order. `placed` is in that of the student's `inputs`."""
        if self.embeds:
            pooled = pool(hidden, real, real, model.view.embedding.pooling)
            yield "embedding", model.embedder(pooled) if model.embedder else pooled, _vector_error
        for name in self.heads:
            head: Head = model.heads[name]
            if isinstance(head, SentenceHead):
                found = _of_sentences(head, hidden, real)
            elif isinstance(head, AnswerHead):
                found = _of_answers(head, placed, inputs)
            elif isinstance(head, TagHead):
                found = iter([("tags", head.out(placed), partial(_tag_error, inputs["padding_mask"]))])
            else:
                continue
            yield from ((f"{name}/{part}", tf.cast(x, tf.float32), error) for part, x, error in found)


def _layers(backbone: Backbone, inputs: Tensors, every: bool) -> tf.Tensor:
    """[B, T, L or 1, D] float32: the outputs of every block, or of the last."""
    memory = None
    if "earlier_token_ids" in inputs:
        earlier = {name: inputs[f"earlier_{name}"] for name in ("token_ids", "segment_ids")}
        memory = backbone(earlier, mem_len=remembered(backbone)).memory

    def blocks(states: tf.Tensor, view: View, *_: object) -> tf.Tensor:
        outputs = []
        for index, block in enumerate(backbone.blocks):
            before = None if memory is None else memory.states[:, index]
            outputs.append(states := block(states, view, None, before, query_only=False))
        return tf.cast(tf.stack(outputs if every else outputs[-1:], axis=2), tf.float32)

    with backbone.blocks_replaced(blocks):
        own = {name: inputs[name] for name in ("token_ids", "segment_ids", "padding_mask")}
        return backbone(own, memory=memory).hidden


def remembered(backbone: Backbone) -> int:
    """The length of the windows with which the use of memory is taught."""
    return min(max(backbone.config.mem_len or 128, 8), 128)


def _of_sentences(head: SentenceHead, hidden: tf.Tensor, real: tf.Tensor) -> Iterator[Match]:
    backbone = head.encoder.backbone
    if head.pooling == "cls":
        summary = gather_rows(hidden, backbone.summary_positions(real))[:, 0]
        summary = tf.cast(backbone.pool(summary), tf.float32)
    else:
        summary = scaled(pool(hidden, real, real, ("mean",)), head.pooling)
    yield "summary", summary, _vector_error  # which `familiarity` is measured on
    if isinstance(head, ClassifyHead):
        yield "logits", head.logits_of(summary), _binary_divergence if head.multi_label else _divergence
    else:
        yield "logits", head.logits_of(summary), _score_error


def _of_answers(head: AnswerHead, hidden: tf.Tensor, inputs: Tensors) -> Iterator[Match]:
    """An answer's length is compared for the start that the teacher finds likeliest."""
    passage, hidden = inputs["passage"], tf.cast(hidden, head.compute_dtype)
    if isinstance(head, ImportedAnswerHead):
        allowed = passage | (tf.range(tf.shape(passage)[1]) == inputs["summary"])
        logits = tf.cast(head.out(hidden), tf.float32)
        for at, name in enumerate(("start", "end")):
            yield name, tf.where(allowed, logits[:, :, at], EXCLUDED), _divergence
        return
    start, none = head.start_logits(hidden, passage, inputs["summary"])
    best = tf.argmax(tf.where(passage, inputs.get(f"{head.name}/start", start), EXCLUDED), 1, tf.int32)
    yield "start", start, _divergence
    yield "length", head.length_logits(hidden, passage, best[:, None])[:, 0], _divergence
    yield "none", none, _binary_divergence


def _relative_error(wanted: tf.Tensor, found: tf.Tensor, axis: int | tuple[int, ...]) -> tf.Tensor:
    return tf.reduce_sum((found - wanted) ** 2, axis) / (tf.reduce_sum(wanted**2, axis) + 1e-9)


def _vector_error(wanted: tf.Tensor, found: tf.Tensor) -> tf.Tensor:
    return VECTORS * _relative_error(wanted[:, : tf.shape(found)[1]], found, axis=1)


def _divergence(wanted: tf.Tensor, found: tf.Tensor) -> tf.Tensor:
    """Kullback-Leibler, between logits over the last axis."""
    wanted, found = (tf.nn.log_softmax(x / TEMPERATURE) for x in (wanted, found))
    return TEMPERATURE**2 * tf.reduce_sum(tf.exp(wanted) * (wanted - found), axis=-1)


def _binary_divergence(wanted: tf.Tensor, found: tf.Tensor) -> tf.Tensor:
    wanted, found = (tf.stack([x, tf.zeros_like(x)], axis=-1) for x in (wanted, found))
    return tf.reduce_sum(_divergence(wanted, found), axis=1)


def _score_error(wanted: tf.Tensor, found: tf.Tensor) -> tf.Tensor:
    """Squared where it is small, and absolute where it is large."""
    return tf.reduce_mean(2 * (tf.sqrt(1 + (found - wanted) ** 2) - 1), axis=1)


def _tag_error(real: tf.Tensor, wanted: tf.Tensor, found: tf.Tensor) -> tf.Tensor:
    counted = tf.cast(real, tf.float32)
    return TAGS * tf.reduce_sum(_divergence(wanted, found) * counted, axis=1) / tf.reduce_sum(counted, axis=1)
