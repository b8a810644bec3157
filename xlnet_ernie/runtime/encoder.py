"""`TextEncoder`: a tokenizer and a backbone. It embeds text, and is the base of every task's model."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from xlnet_ernie.checkpoints.checkpoint import Checkpoint, Pooling
from xlnet_ernie.checkpoints.folder import save_model
from xlnet_ernie.checkpoints.loading import Pretrained, load_checkpoint
from xlnet_ernie.data.examples import Columns, read_examples
from xlnet_ernie.errors import UserError, suggest
from xlnet_ernie.layers.basic import Tensor, serializable
from xlnet_ernie.layers.training_state import training_state, with_training_state
from xlnet_ernie.models.backbone import Backbone
from xlnet_ernie.models.model import EncoderWithHeads
from xlnet_ernie.models.weights import build_backbone, get_weights
from xlnet_ernie.runtime.features import Features, by_length, lay_out
from xlnet_ernie.runtime.signature import Row, Signature, plain, rows_agree
from xlnet_ernie.runtime.windows import DocumentReader, summarize
from xlnet_ernie.text.excerpts import first_tokens
from xlnet_ernie.text.loading import tokenizer_from_config
from xlnet_ernie.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

DEFAULT_MAX_LENGTH = 512
MIN_LENGTH = 5  # a pair's three special tokens, and one of each text


class EncoderView:
    """A backbone and its tokenizer, as one head reads text through them.

    That is up to `max_windows` windows of `max_length` tokens, special ones too. It is not a layer, so a head
    that holds one does not own the backbone's weights.
    """

    def __init__(
        self, backbone: Backbone, tokenizer: Tokenizer, max_length: int | None, max_windows: int | None
    ) -> None:
        self.backbone, self.tokenizer = backbone, tokenizer
        self.max_length = checked_length(backbone.config.position_limit, max_length)
        self.max_windows = 1 if max_windows is None else max_windows
        if not 0 < self.max_windows < 2**31:
            raise UserError(f"the number of windows must be from 1 to {2**31 - 1:,}, not {max_windows:,}")
        # How many tokens before a window are remembered: as in pre-training, or else a whole window.
        self.mem_len = backbone.config.mem_len or self.max_length

    def features(self, texts: Sequence[tf.Tensor]) -> tuple[Features, tf.Tensor]:
        """One string tensor [B], or two for pairs, as the backbone's rows, and [B] whether each was cut."""
        enough = self.max_length * self.max_windows  # more than is read, which shows that some is left
        texts = rows_agree(texts, "text and text_pair")
        parts = [first_tokens(self.tokenizer, text, enough) for text in texts]
        return lay_out(parts, self.backbone.kind, self.tokenizer.special, self.max_length, self.max_windows)

    def summarize(self, inputs: Mapping[str, Tensor], pooling: Pooling, training: bool = False) -> Tensor:
        """[B, D] float32: one vector for each row, however many windows it has."""
        return summarize(self.backbone, inputs, pooling, self.mem_len, training)

    def report_truncation(self, cut: int, rows: int) -> None:
        """Warn, if any of the rows were cut."""
        if cut:
            windows = f"{self.max_windows:,} windows of " if self.max_windows > 1 else ""
            count, advice = f"{cut:,} of {rows:,}", "Raise --max-length or --max-windows to read more."
            log.warning("%s rows are cut to %s%d tokens. %s", count, windows, self.max_length, advice)


@serializable
class TextEncoder(EncoderWithHeads):
    """Raw text to vectors. It reads up to `max_windows` windows of `max_length` tokens, special ones too."""

    def __init__(
        self,
        backbone: Backbone,
        tokenizer: Tokenizer,
        max_length: int | None = None,
        max_windows: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(backbone, **kwargs)
        self.tokenizer, self.view = tokenizer, EncoderView(backbone, tokenizer, max_length, max_windows)
        self.max_length, self.max_windows = self.view.max_length, self.view.max_windows
        self._traced = cache(Signature.trace)
        self._documents = DocumentReader(backbone, tokenizer.special)

    @classmethod
    def from_pretrained(
        cls, model: Pretrained, *, max_length: int | None = None, max_windows: int | None = None
    ) -> Self:
        """From a model folder or a hub name. Any head that it has is left behind."""
        checkpoint = load_checkpoint(model)
        backbone = build_backbone(checkpoint.config, checkpoint.backbone)
        return cls(backbone, checkpoint.tokenizer, max_length, max_windows)

    def save_pretrained(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write a model folder. `overwrite` replaces an earlier model's own files, and no others."""
        save_model(self.checkpoint(), folder, overwrite=overwrite)

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.backbone.config, self.tokenizer, get_weights(self.backbone))

    def call(self, inputs: Mapping[str, Tensor], training: bool = False) -> Tensor:
        """[B, D]: the mean of the last layer over real tokens."""
        return self.view.summarize(inputs, "mean", training)

    def embed(self, texts: Iterable[str]) -> np.ndarray:
        """[B, D]: the mean of the last layer over each text's tokens, special ones included."""
        return self.answer("embed", text=texts)["embedding"]

    def encode_document(self, text: str, *, mem_len: int | None = None) -> np.ndarray:
        """[T, D]: the last layer for every token of a text of any length, then SEP and CLS. For xlnet only.

        The text is read `max_length` tokens at a time, each segment seeing the `mem_len` tokens before it.
        That defaults to the model's own memory length, or `max_length` if it has none.
        """
        ids = self.tokenizer.encode_long(text)
        return self._documents.read(ids, self.max_length, self.view.mem_len if mem_len is None else mem_len)

    def signatures(self) -> dict[str, Signature]:
        """What an export serves. `answer` runs the same functions in process."""
        return dict.fromkeys(("serving_default", "embed"), Signature(("text",), self._embed))

    def answer(self, signature: str, **inputs: Iterable[Any]) -> dict[str, np.ndarray]:
        """A signature's outputs, with strings decoded."""
        if (served := self.signatures().get(signature)) is None:
            raise UserError(
                f"the model has no signature {signature!r}. {suggest(signature, self.signatures())}"
            )
        outputs = self.traced(signature)(*served.tensors_of(served.rows(inputs)))
        return {name: plain(output) for name, output in outputs.items()}

    def read(
        self, path: Path, columns: Columns, limit: int | None = None, labelled: bool = True
    ) -> Sequence[Row]:
        """A file to score or to predict, held to what this model takes."""
        return [
            asdict(row) for row in read_examples(path, columns, labelled=labelled, pair=False, limit=limit)
        ]

    def traced(self, signature: str) -> Any:
        """A signature as a `tf.function`."""
        return self._traced(self.signatures()[signature])

    def description(self) -> dict[str, Any]:
        """What an export records for its clients."""
        return {
            "backbone": self.backbone.kind,
            "max_length": self.max_length,
            "max_windows": self.max_windows,
        }

    def views(self) -> list[EncoderView]:
        """Every way in which the signatures read text."""
        return [self.view]

    def report_truncation(self, cut: int, rows: int) -> None:
        self.view.report_truncation(cut, rows)

    def get_config(self) -> dict[str, Any]:
        return {
            "backbone": keras.saving.serialize_keras_object(self.backbone),
            "tokenizer": self.tokenizer.get_config(),
            "max_length": self.max_length,
            "max_windows": self.max_windows,
            "name": self.name,
            "training_state": training_state(self),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        backbone = keras.saving.deserialize_keras_object(config["backbone"])
        settings = {**config, "backbone": backbone, "tokenizer": tokenizer_from_config(config["tokenizer"])}
        state = settings.pop("training_state", None)
        return with_training_state(cls(**settings), state)

    def _embed(self, text: tf.Tensor) -> dict[str, tf.Tensor]:
        features, truncated = self.view.features([text])
        mean = partial(self.view.summarize, pooling="mean")
        return {"embedding": by_length(mean, features, self.backbone.config.width), "truncated": truncated}


def checked_length(limit: int | None, max_length: int | None) -> int:
    """The window of a model that has `limit` positions, or any number."""
    if max_length is None:
        return min(DEFAULT_MAX_LENGTH, limit or DEFAULT_MAX_LENGTH)
    if max_length < MIN_LENGTH:
        raise UserError(
            f"a maximum length of {max_length} leaves no room for text: the least is {MIN_LENGTH}"
        )
    if limit and max_length > limit:
        raise UserError(f"a maximum length of {max_length} is more than this model's {limit} positions")
    return max_length
