"""Finding named entities in raw text of any length."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from xlnet_ernie.checkpoints.checkpoint import Checkpoint, FineTuning
from xlnet_ernie.checkpoints.loading import Pretrained, load_checkpoint
from xlnet_ernie.data.examples import Columns
from xlnet_ernie.data.tagged import read_tagged
from xlnet_ernie.errors import FileError, UserError
from xlnet_ernie.layers.basic import Tensor, serializable
from xlnet_ernie.models.backbone import Backbone
from xlnet_ernie.models.heads import ClassHead
from xlnet_ernie.models.weights import Weights
from xlnet_ernie.tasks.finetuning.batches import batches_of
from xlnet_ernie.tasks.finetuning.encoder import Row
from xlnet_ernie.tasks.finetuning.entities import Span, checked_spans, decode_entities, piece_tags
from xlnet_ernie.tasks.finetuning.entity_metrics import entity_confusion, entity_metrics, entity_mistake
from xlnet_ernie.tasks.finetuning.features import by_length, padded
from xlnet_ernie.tasks.finetuning.pieces import Pieces, find_pieces
from xlnet_ernie.tasks.finetuning.signature import Signature, as_tensors
from xlnet_ernie.tasks.finetuning.sliding import Windows, slide
from xlnet_ernie.tasks.finetuning.task import Mistake, Outputs, TaskModel
from xlnet_ernie.text.tokenizer import Tokenizer

_UNTAGGED = -1  # special tokens and padding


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

    @classmethod
    def from_pretrained(
        cls,
        model: Pretrained,
        labels: Sequence[str] | None = None,
        *,
        max_length: int | None = None,
        max_windows: int | None = None,
    ) -> Self:
        """From a folder or a hub name. A tagger keeps settings not given, and its head for equal types."""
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
        states = self.backbone(inputs, training=training).hidden
        return self.head(states, backbone=self.backbone, training=training)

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
        """Batches of windows for `fit` and `evaluate`. Each text has a list of `(start, end, type)`."""
        (strings,) = as_tensors([texts])
        spans = checked_spans([text.decode() for text in strings.numpy()], entities, self.labels)
        pieces, windows = self._windows(strings)
        tags = windows.spread(tf.constant(piece_tags(pieces, spans, self.labels)), _UNTAGGED)

        @tf.autograph.experimental.do_not_convert
        def batch(rows: tf.Tensor) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
            inputs = padded(windows.features | {"tags": tags}, rows)
            return inputs, tf.where(inputs["padding_mask"], inputs.pop("tags"), _UNTAGGED)

        return batches_of(tags.row_lengths(), batch_size, shuffle, seed).map(batch).prefetch(2)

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
        labels = sorted({entity["label"] for row in rows for entity in row["entities"]})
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

    def _kept_head(self, earlier: FineTuning, weights: Weights) -> Weights | None:
        if set(earlier.labels) != set(self.labels):
            return None
        order = [0, *(2 * earlier.labels.index(label) + tag for label in self.labels for tag in (1, 2))]
        return {name: weight[..., order] for name, weight in weights.items()}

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


def _gold(rows: Sequence[Row]) -> list[list[Span]]:
    return [[(each["start"], each["end"], each["label"]) for each in row["entities"]] for row in rows]


def _found(outputs: Outputs) -> list[list[Span]]:
    rows = zip(*(outputs[name].tolist() for name in ("count", "starts", "ends", "labels")), strict=True)
    return [list(zip(*columns, strict=True))[:count] for count, *columns in rows]
