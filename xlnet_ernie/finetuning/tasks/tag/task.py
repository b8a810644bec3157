"""Finding named entities in raw text of any length."""

import logging
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from xlnet_ernie.checkpoints.checkpoint import Checkpoint, HeadRecord
from xlnet_ernie.checkpoints.loading import Pretrained, load_checkpoint
from xlnet_ernie.data.examples import Columns
from xlnet_ernie.data.tagged import read_tagged
from xlnet_ernie.errors import FileError, UserError
from xlnet_ernie.finetuning.model import Mistake, Outputs, TaskModel
from xlnet_ernie.finetuning.tasks.tag.entities import (
    Span,
    checked_spans,
    decode_entities,
    flat_layer,
    piece_tags,
)
from xlnet_ernie.finetuning.tasks.tag.scoring import entity_confusion, entity_metrics, entity_mistake
from xlnet_ernie.layers.basic import Tensor, serializable
from xlnet_ernie.models.backbone import Backbone
from xlnet_ernie.models.heads import ClassHead
from xlnet_ernie.models.weights import Weights, get_weights
from xlnet_ernie.runtime.encoder import Row
from xlnet_ernie.runtime.features import by_length, padded
from xlnet_ernie.runtime.signature import Signature, as_tensors
from xlnet_ernie.runtime.sliding import Pieces, Windows, find_pieces, slide
from xlnet_ernie.text.tokenizer import Tokenizer
from xlnet_ernie.training.batches import RowBatches

log = logging.getLogger(__name__)

_UNTAGGED = -1  # special tokens and padding
_ABSENT = -1e9  # the logit of a tag that takes no part


@serializable
class Tagger(TaskModel):
    """Finds entities of K types, `labels`, such as PER. As a Keras model it returns logits [B, T, 2K + 1]."""

    task = "tag"
    main_metric = "f1"
    padding_label = _UNTAGGED

    def __init__(
        self,
        backbone: Backbone,
        tokenizer: Tokenizer,
        labels: Sequence[str],
        max_length: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(backbone, tokenizer, max_length, **kwargs)
        backbone.pooler.trainable = False  # the head does not read it
        self.labels = tuple(map(str, labels))
        if isinstance(labels, str) or len(set(self.labels)) < max(len(self.labels), 1):
            raise UserError(f"a tagger needs a list of different entity types, not {labels!r}")
        self.head = ClassHead(backbone.config, 2 * len(labels) + 1, pooled=False, dtype=self.dtype_policy)
        self._learnt = np.zeros(len(labels), bool)  # the types whose weights an earlier training gave

    @classmethod
    def from_pretrained(
        cls,
        model: Pretrained,
        labels: Sequence[str] | None = None,
        *,
        max_length: int | None = None,
        max_windows: int | None = None,
    ) -> Self:
        """From a folder or a hub name. A tagger keeps settings not given, and each type's weights."""
        checkpoint = load_checkpoint(model)
        if earlier := cls._earlier(checkpoint):
            labels = earlier.labels if labels is None else labels
        elif labels is None:
            raise UserError("this model is not a tagger yet: give its entity types as `labels`")
        return cls._restored(checkpoint, max_length, max_windows, labels=labels)

    def settings(self) -> dict[str, Any]:
        return {"labels": self.labels}

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"labels": list(self.labels)}

    def description(self) -> dict[str, Any]:
        return super().description() | {"labels": list(self.labels)}

    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: Mapping[str, Tensor], training: bool = False) -> Tensor:
        tokens = {name: values for name, values in inputs.items() if name != "idle_tags"}
        states = self.backbone(tokens, training=training).hidden
        logits = self.head(states, backbone=self.backbone, training=training)
        if training and "idle_tags" in inputs:
            return _counted_as_outside(logits, ops.transpose(inputs["idle_tags"], (0, 2, 1)))
        return logits

    def compile(self, optimizer: Any = "adamw", loss: Any = None, **kwargs: Any) -> None:
        """As Keras's. The default loss is cross-entropy over the tokens whose tags are not -1."""
        loss = loss or keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=_UNTAGGED)
        super().compile(optimizer=optimizer, loss=loss, **kwargs)

    def dataset(
        self,
        texts: Iterable[str],
        entities: Iterable[Iterable[Span]],
        *,
        batch_size: int = 32,
        shuffle: bool = True,
        seed: int = 0,
    ) -> tf.data.Dataset:
        """Batches of windows for `fit` and `evaluate`. Each text has a list of `(start, end, type)`.

        Of entities that overlap, the longest is taught. A learnt type that no text has is not taught against.
        """
        (strings,) = as_tensors([texts])
        spans = checked_spans([text.decode() for text in strings.numpy()], entities, self.labels)
        self._check_vocabulary([strings])
        flat = list(map(flat_layer, spans))
        total = sum(len(set(each)) for each in spans)
        if inner := total - sum(map(len, flat)):
            log.warning(
                "%s of %s entities overlap a longer one, and a token has one tag: "
                "they are not trained on, but every score counts them.",
                *(f"{inner:,}", f"{total:,}"),
            )
        pieces, windows = self._windows(strings)
        tags = windows.spread(tf.constant(piece_tags(pieces, flat, self.labels)), _UNTAGGED)
        idle = self._learnt & ~np.isin(self.labels, list({label for each in spans for *_, label in each}))
        idle_tags = np.concatenate([[False], idle.repeat(2)])[None, :, None]

        @tf.autograph.experimental.do_not_convert
        def batch(rows: tf.Tensor) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
            inputs = padded(windows.features | {"tags": tags}, rows)
            if idle.any():
                inputs["idle_tags"] = tf.repeat(idle_tags, tf.size(rows), axis=0)
            return inputs, tf.where(inputs["padding_mask"], inputs.pop("tags"), _UNTAGGED)

        return RowBatches(batch, tags.row_lengths(), batch_size, shuffle, seed).dataset()

    def tag(self, texts: Iterable[str]) -> dict[str, np.ndarray]:
        """`labels`, `starts`, `ends` and `scores` [B, E], and `count` [B], as an export serves them."""
        return self.answer("serving_default", text=texts)

    def signatures(self) -> dict[str, Signature]:
        return super().signatures() | {"serving_default": Signature(("text",), self._tag)}

    @classmethod
    def read_training(cls, path: Path, columns: Columns, limit: int | None) -> list[Row]:
        sentences = read_tagged(path, columns, limit=limit)
        if not any(sentence.entities for sentence in sentences):
            rows = f"the first {limit:,} sentences have" if limit else "it has"
            raise FileError(path, f"{rows} no entity to learn from")
        return [asdict(sentence) for sentence in sentences]

    @classmethod
    def for_rows(cls, checkpoint: Checkpoint, rows: Sequence[Row], **windows: Any) -> Self:
        labels = found = sorted({entity["label"] for row in rows for entity in row["entities"]})
        if earlier := cls._earlier(checkpoint):
            added = [label for label in found if label not in earlier.labels]
            labels = [*earlier.labels, *added]
            if added or len(found) < len(labels):
                log.info(
                    "The model keeps its %d entity types (not in this file: %d) and gains %d. "
                    "For this file's types alone, pass --new-head.",
                    *(len(earlier.labels), len(labels) - len(found), len(added)),
                )
        return cls.from_pretrained(checkpoint, labels, **windows)

    @classmethod
    def labels_of(cls, row: Row) -> Iterable[Hashable]:
        return [entity["label"] for entity in row["entities"]]

    def read(
        self, path: Path, columns: Columns, limit: int | None = None, labelled: bool = True
    ) -> list[Row]:
        sentences = read_tagged(path, columns, labelled=labelled, known_labels=self.labels, limit=limit)
        return [asdict(sentence) for sentence in sentences]

    def training_data(self, rows: Sequence[Row], batch_size: int, seed: int) -> tf.data.Dataset:
        return self.dataset([row["text"] for row in rows], _gold(rows), batch_size=batch_size, seed=seed)

    def metrics_of(self, rows: Sequence[Row], outputs: Outputs) -> dict[str, float]:
        return entity_metrics(_gold(rows), _found(outputs))

    def confusion_of(self, rows: Sequence[Row], outputs: Outputs) -> list[tuple[str, str]]:
        return [pair for pairs in map(entity_confusion, _gold(rows), _found(outputs)) for pair in pairs]

    def mistakes_of(self, rows: Sequence[Row], outputs: Outputs) -> list[Mistake]:
        texts = [row["text"] for row in rows]
        return list(filter(None, map(entity_mistake, texts, _gold(rows), _found(outputs))))

    def _kept_head(self, earlier: HeadRecord, weights: Weights) -> Weights | None:
        self._learnt = np.isin(self.labels, earlier.labels)
        kept = [label for label in self.labels if label in earlier.labels]
        if not kept:
            return None
        head = get_weights(self.head)
        for name, weight in head.items():
            weight[..., _tags(kept, self.labels)] = weights[name][..., _tags(kept, earlier.labels)]
        return head

    def _windows(self, texts: tf.Tensor) -> tuple[Pieces, Windows]:
        pieces = find_pieces(self.tokenizer, texts)
        return pieces, slide(pieces.ids, self.backbone.kind, self.tokenizer.special, self.max_length)

    def _tag(self, text: tf.Tensor) -> dict[str, tf.Tensor]:
        pieces, windows = self._windows(text)
        central = windows.central.to_tensor()
        longest, tags = tf.shape(central)[1], 2 * len(self.labels) + 1

        def run(inputs: dict[str, tf.Tensor]) -> tf.Tensor:
            flat = tf.reshape(tf.nn.softmax(self(inputs)), [tf.shape(inputs["token_ids"])[0], -1])
            return tf.pad(flat, [[0, 0], [0, longest * tags - tf.shape(flat)[1]]])

        by_position = tf.reshape(by_length(run, windows.features, longest * tags), [-1, tags])
        found = decode_entities(pieces, tf.boolean_mask(by_position, tf.reshape(central, [-1])), self.labels)
        return found | {"truncated": tf.zeros_like(text, tf.bool)}


def _tags(types: Sequence[str], labels: Sequence[str]) -> list[int]:
    """O, and the B and I of each of `types`, as a model with `labels` numbers them."""
    return [0, *(2 * labels.index(label) + tag for label in types for tag in (1, 2))]


def _counted_as_outside(logits: Tensor, idle: Tensor) -> Tensor:
    """Logits in which O has the probability of the `idle` tags too: a file without a type writes it as O."""
    is_outside = ops.equal(ops.arange(ops.shape(logits)[-1]), 0)
    outside = ops.logsumexp(ops.where(idle | is_outside, logits, _ABSENT), axis=-1, keepdims=True)
    return ops.where(is_outside, outside, ops.where(idle, _ABSENT, logits))


def _gold(rows: Sequence[Row]) -> list[list[Span]]:
    return [[(each["start"], each["end"], each["label"]) for each in row["entities"]] for row in rows]


def _found(outputs: Outputs) -> list[list[Span]]:
    rows = zip(*(outputs[name].tolist() for name in ("count", "starts", "ends", "labels")), strict=True)
    return [list(zip(*columns, strict=True))[:count] for count, *columns in rows]
