"""`TextEncoder`: a tokenizer and a backbone. It embeds text, and is the base of every task's model."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import keras
import numpy as np
import tensorflow as tf

from xlnet_ernie.checkpoints.checkpoint import Checkpoint, Pooling
from xlnet_ernie.checkpoints.embedding import Embedding, EmbeddingRecord, Role
from xlnet_ernie.checkpoints.folder import save_model
from xlnet_ernie.checkpoints.loading import Pretrained, load_checkpoint
from xlnet_ernie.config import EncoderConfig
from xlnet_ernie.data.examples import Columns, read_examples
from xlnet_ernie.errors import UserError, suggest
from xlnet_ernie.layers.basic import Tensor, serializable
from xlnet_ernie.layers.training_state import training_state, with_training_state
from xlnet_ernie.models.backbone import Backbone
from xlnet_ernie.models.model import EncoderWithHeads
from xlnet_ernie.models.weights import build_backbone, get_weights
from xlnet_ernie.runtime.embedder import Embedder
from xlnet_ernie.runtime.features import Features, by_length, padded, read_texts
from xlnet_ernie.runtime.litert.live import Inference
from xlnet_ernie.runtime.litert.stand_in import Reach, obstacle
from xlnet_ernie.runtime.names import BYTES_PER_TOKEN
from xlnet_ernie.runtime.signature import Row, Signature, listed_texts, plain, refuse_raw_text, rows_agree
from xlnet_ernie.runtime.stream import WHO_STREAMS, Stream
from xlnet_ernie.runtime.stream_reader import StreamReader, ask, fingerprint
from xlnet_ernie.runtime.windows import IN_PROMPT, AnyPooling, DocumentReader, summarize
from xlnet_ernie.text.loading import tokenizer_from_config
from xlnet_ernie.text.tokenizer import Tokenizer, to_utf8

log = logging.getLogger(__name__)

DEFAULT_MAX_LENGTH = 512
LONGEST_MEMORY = 16_384
MIN_LENGTH = 5  # a pair's three special tokens, and one of each text
EMBEDDING_SIGNATURES: dict[str, Role | None] = {
    "embed": None,
    "embed_query": "query",
    "embed_document": "document",
}


class EncoderView:
    """A backbone and its tokenizer, as one head reads text through them.

    That is up to `max_windows` windows of `max_length` tokens, special ones too, each of which sees the
    `mem_len` tokens before it. It is not a layer, so a head that holds one does not own the backbone's
    weights, or those of a sentence encoder's `embedder`.
    """

    def __init__(
        self,
        backbone: Backbone,
        tokenizer: Tokenizer,
        max_length: int | None,
        max_windows: int | None,
        embedder: Embedder | None = None,
        mem_len: int | None = None,
    ) -> None:
        self.backbone, self.tokenizer, self.embedder = backbone, tokenizer, embedder
        self.embedding = embedder.settings if embedder else EmbeddingRecord()
        self.max_length = checked_length(backbone.config.position_limit, max_length)
        if (short := 2 - backbone.room(self.max_length, 2)) > 0:
            problem = f"a maximum length of {self.max_length} leaves no room for text"
            raise UserError(f"{problem}: the least is {self.max_length + short}")
        self.max_windows = 1 if max_windows is None else max_windows
        if not 0 < self.max_windows < 2**31:
            raise UserError(f"the number of windows must be from 1 to {2**31 - 1:,}, not {max_windows:,}")
        self.given_mem_len = mem_len
        self.mem_len = checked_memory(backbone.config, mem_len, self.max_length)

    def features(self, texts: Sequence[tf.Tensor]) -> tuple[Features, tf.Tensor]:
        """One string tensor [B], or two for pairs, as the backbone's rows, and [B] whether each was cut."""
        texts = rows_agree(texts, "text and text_pair")
        return read_texts(texts, self.tokenizer, self.backbone.kind, self.max_length, self.max_windows)

    def summarize(self, inputs: Mapping[str, Tensor], pooling: Pooling, training: bool = False) -> Tensor:
        """[B, D] float32: one vector for each row, however many windows it has."""
        return summarize(self.backbone, inputs, pooling, self.mem_len, training)

    def prompted(self, text: tf.Tensor, prompt: str) -> tuple[Features, tf.Tensor]:
        """`features` for `embed`, of texts after a prompt, such as `embedding.prompt("query")`."""
        features, truncated = self.features([prompt + text if prompt else text])
        if prompt and not self.embedding.include_prompt:
            with tf.init_scope():  # As sentence-transformers counts: a row of the prompt alone, less its end.
                length = len(self.tokenizer.encode([prompt])[0]) + len(self.backbone.layout(1)) - 1
            ids = features["token_ids"]
            positions = tf.ragged.range(ids.row_lengths()).values
            features[IN_PROMPT] = ids.with_values(positions < min(length, self.max_length) - 1)
        return features, truncated

    def embed(self, inputs: Mapping[str, Tensor], training: bool = False) -> Tensor:
        """[B, E] float32: the model's own embedding of padded features, not normalised. Gradients pass."""
        pooled = summarize(self.backbone, inputs, self.embedding.pooling, self.mem_len, training)
        return self.embedder(pooled) if self.embedder else pooled

    @property
    def reach(self) -> Reach:
        return Reach(self.max_length, self.mem_len if self.max_windows > 1 else 0)

    @property
    def embedding_width(self) -> int:
        width = self.embedding.widths(self.backbone.config.width)[-1]
        return min(width, self.embedding.dimensions or width)

    def report_truncation(self, cut: int, rows: int) -> None:
        """Warn, if any of the rows were cut."""
        if cut:
            windows = f"{self.max_windows:,} windows of " if self.max_windows > 1 else ""
            count, advice = f"{cut:,} of {rows:,}", "Raise --max-length or --max-windows to read more."
            log.warning("%s rows are cut to %s%d tokens. %s", count, windows, self.max_length, advice)


class Streamed(NamedTuple):
    """How a stream is read, and its `answers` from the mean [B, W] of its windows' summaries."""

    view: EncoderView
    pooling: AnyPooling
    answers: Callable[[tf.Tensor], dict[str, tf.Tensor]]


@serializable
class TextEncoder(EncoderWithHeads):
    """Raw text to vectors. It reads up to `max_windows` windows of `max_length` tokens, special ones too.

    On xlnet, a window sees the `mem_len` tokens before it, and with 0 none.
    A sentence encoder's `embedding` brings its own pooling, dense layers, prompts and window.
    """

    unit_length = False  # whether the signatures scale embeddings to a length of 1

    def __init__(
        self,
        backbone: Backbone,
        tokenizer: Tokenizer,
        max_length: int | None = None,
        max_windows: int | None = None,
        embedding: Embedding | None = None,
        *,
        mem_len: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(backbone, **kwargs)
        self.tokenizer, self.embedder = tokenizer, embedding and Embedder(embedding, backbone.config.width)
        self.view = EncoderView(backbone, tokenizer, max_length, max_windows, self.embedder, mem_len)
        self.max_length, self.max_windows, self.mem_len = self.view.max_length, self.view.max_windows, mem_len
        own_length = self.view.embedding.max_length or self.max_length
        self.embedding_view = EncoderView(
            backbone, tokenizer, own_length, max_windows, self.embedder, mem_len
        )
        self._traced_stream, self._embedding_signature = (
            cache(StreamReader.trace),
            cache(self._signature_with),
        )
        self._inference = cache(lambda served: Inference(served.trace, backbone, self.reach(), self._parts()))
        self._documents = DocumentReader(backbone, tokenizer.special)

    @classmethod
    def from_pretrained(
        cls,
        model: Pretrained,
        *,
        max_length: int | None = None,
        max_windows: int | None = None,
        mem_len: int | None = None,
        query_prompt: str | None = None,
        document_prompt: str | None = None,
    ) -> Self:
        """From a model folder or a hub name. Any head that it has is left behind.

        The prompts, such as E5's "query: " and "passage: ", replace a sentence encoder's own.
        """
        checkpoint = load_checkpoint(model, ["embedding"]).with_prompts(query_prompt, document_prompt)
        return cls._from_checkpoint(checkpoint, max_length, max_windows, mem_len=mem_len)

    @classmethod
    def _from_checkpoint(
        cls, checkpoint: Checkpoint, max_length: int | None, max_windows: int | None, **own: Any
    ) -> Self:
        backbone, embedding = build_backbone(checkpoint.config, checkpoint.backbone), checkpoint.embedding
        if embedding:
            max_length = embedding.settings.max_length if max_length is None else max_length
            max_length = checked_length(checkpoint.config.position_limit, max_length)
            embedding = embedding.replace(max_length=max_length)
        return cls(backbone, checkpoint.tokenizer, max_length, max_windows, embedding, **own)

    def save_pretrained(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write a model folder. `overwrite` replaces an earlier model's own files, and no others."""
        save_model(self.checkpoint(), folder, overwrite=overwrite)

    def checkpoint(self) -> Checkpoint:
        embedding = self.embedder.stored() if self.embedder else None
        return Checkpoint(
            self.backbone.config, self.tokenizer, get_weights(self.backbone), embedding=embedding
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        refuse_raw_text(args[0] if args else None)
        return super().__call__(*args, **kwargs)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        refuse_raw_text(x)
        return super().predict(x, *args, **kwargs)

    def evaluate(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        refuse_raw_text(x)
        return super().evaluate(x, *args, **kwargs)

    def call(self, inputs: Mapping[str, Tensor], training: bool = False) -> Tensor:
        """[B, E]: the mean of the last layer over real tokens, or a sentence encoder's own embedding."""
        return self.embedding_view.embed(inputs, training)

    def embed(self, texts: Iterable[str], role: Role | None = None, *, normalize: bool = False) -> np.ndarray:
        """[B, E]: the mean of the last layer over each text's tokens, or a sentence encoder's own embedding.

        With the `role` "query" or "document", the model's prompt for that comes first, if it has one.
        With `normalize`, each vector has a length of 1.
        """
        served = self._embedding_signature(self.view.embedding.prompt(role), False)
        vectors = self._run(served, served.rows({"text": texts}))["embedding"]
        return plain(tf.math.l2_normalize(vectors, axis=1) if normalize else vectors)

    def encode_document(self, text: str, *, mem_len: int | None = None) -> np.ndarray:
        """[T, D]: the last layer for every token of a text of any length, then SEP and CLS. For xlnet only.

        The text is read `max_length` tokens at a time, each segment seeing the `mem_len` tokens before it.
        That defaults to the model's own memory length, or `max_length` if it has none.
        """
        ids = self.tokenizer.encode_long(text)
        return self._documents.read(ids, self.max_length, self.view.mem_len if mem_len is None else mem_len)

    def stream(self, memory: Any = None) -> Stream:
        """A text to be read in pieces, each at its own cost. It starts anew, or from a stream's `memory`."""
        return Stream(partial(ask, self._traced_stream(self.stream_reader())), memory)

    def read_pieces(self, pieces: Iterable[str]) -> dict[str, Any]:
        """What a stream answers after these pieces, from reading them at once. Each begins a new window."""
        return self.stream_reader().read_at_once(listed_texts(pieces, "piece"))

    @property
    def streams(self) -> bool:
        return self.backbone.config.relative and self.streamed() is not None

    def stream_reader(self) -> StreamReader:
        """For the weights as they are now."""
        if not self.streams or (streamed := self.streamed()) is None:
            raise UserError(f"this model cannot read a stream. {WHO_STREAMS}")
        view, pooling, answers = streamed
        mark = fingerprint(self.weights, self.tokenizer.fingerprint, view.max_length, view.mem_len, pooling)
        return StreamReader(
            self.backbone, self.tokenizer, view.max_length, view.mem_len, pooling, answers, mark
        )

    def attention_weights(self, text: str, text_pair: str | None = None) -> tuple[list[str], np.ndarray]:
        """A row's tokens, special ones too, and [L, N, Q, K]: how much each attends to each, by head."""
        texts = [text] if text_pair is None else [text, text_pair]
        if not all(isinstance(each, str) for each in texts):
            raise UserError("attention weights are for one text or one pair: pass strings")
        tensors = [tf.constant([to_utf8(each)]) for each in texts]
        features, truncated = read_texts(tensors, self.tokenizer, self.backbone.kind, self.max_length)
        if truncated[0]:
            raise UserError(f"the text is longer than the window of {self.max_length:,} tokens")
        inputs = padded(features, tf.constant([0]))
        tokens = [self.tokenizer.pieces[index] for index in plain(inputs["token_ids"][0])]
        return tokens, plain(self.backbone.attention_weights(inputs)[0])

    def signatures(self) -> dict[str, Signature]:
        """What an export serves. `answer` runs the same functions in process."""
        embedding = {
            name: self._embedding_signature(self.view.embedding.prompt(role), self.unit_length)
            for name, role in EMBEDDING_SIGNATURES.items()
            if self.embedder or role is None
        }
        return {"serving_default": embedding["embed"], **embedding}

    def streamed(self) -> Streamed | None:
        """What the signature `stream` gives, if the model can answer for a text that comes in pieces."""
        view = self.embedding_view
        return None if view.embedding.prompt(None) else Streamed(view, view.embedding.pooling, self._embedded)

    def _embedded(self, pooled: tf.Tensor) -> dict[str, tf.Tensor]:
        vectors = self.embedder(pooled) if self.embedder else pooled
        return {"embedding": tf.math.l2_normalize(vectors, axis=1) if self.unit_length else vectors}

    def signature_named(self, name: str) -> Signature:
        """It is refused if there is none, or if its answers would mean nothing."""
        if (served := self.signatures().get(name)) is None:
            raise UserError(f"the model has no signature {name!r}. {suggest(name, self.signatures())}")
        return served

    def default_for(self, row: Row) -> str:
        """The name of the signature that answers such a row."""
        return "serving_default"

    def answer(self, signature: str, **inputs: Iterable[Any]) -> dict[str, np.ndarray]:
        """A signature's outputs, with strings decoded."""
        served = self.signature_named(signature)
        return {name: plain(output) for name, output in self._run(served, served.rows(inputs)).items()}

    def answering(self, signature: str, rows: Sequence[Row]) -> AbstractContextManager[object]:
        """For a job that gives these rows to `answer` a few at a time, and meanwhile changes no weight."""
        served = self.signature_named(signature)
        return self._inference(served).job(self._tokens_in(served, rows))

    def forget_graphs(self) -> None:
        """After a change to anything but variables, since the graphs hold that as constants."""
        self._inference.cache_clear()
        self._traced_stream.cache_clear()

    def _tokens_in(self, served: Signature, rows: Sequence[Row]) -> float:
        most = max(view.max_length * view.max_windows for view in self.views())
        return sum(min(len(to_utf8(x)) / BYTES_PER_TOKEN, most) for row in rows for x in served.texts_of(row))

    def _run(self, served: Signature, rows: Sequence[Row]) -> dict[str, tf.Tensor]:
        with self._inference(served).job(self._tokens_in(served, rows)) as function:
            return dict(function(*served.tensors_of(rows)))

    def read(
        self,
        path: Path,
        columns: Columns,
        limit: int | None = None,
        labelled: bool = True,
        signature: str = "serving_default",
    ) -> Sequence[Row]:
        """A file to score or to predict, held to what that signature takes."""
        return [
            asdict(row) for row in read_examples(path, columns, labelled=labelled, pair=False, limit=limit)
        ]

    def traced(self, signature: str) -> Any:
        """A signature as a `tf.function`."""
        return self._inference(self.signatures()[signature]).plain

    def description(self) -> dict[str, Any]:
        """What an export records for its clients."""
        about: dict[str, Any] = {
            "backbone": self.backbone.kind,
            "max_length": self.max_length,
            "max_windows": self.max_windows,
        }
        about |= {"mem_len": self.view.mem_len} if self.backbone.config.relative else {}
        about |= {"normalized": True} if self.unit_length else {}
        if self.embedder:
            settings = self.embedder.settings.model_dump(mode="json", exclude={"dense"})
            view = self.embedding_view
            about["embedding"] = settings | {
                "max_length": view.max_length,
                "dimensions": view.embedding_width,
            }
        return about

    def views(self) -> list[EncoderView]:
        """Every way in which the signatures read text."""
        return [self.embedding_view]

    def reach(self) -> Reach:
        return Reach(*map(max, zip(*(view.reach for view in self.views()), strict=True)))

    def litert_obstacle(self) -> str | None:
        """Why LiteRT cannot run the blocks, if so."""
        return obstacle(self.backbone, self.reach().window, self._parts())

    def _parts(self) -> list[object]:
        return [self, *self.heads.values()]

    def report_truncation(self, cut: int, rows: int) -> None:
        self.embedding_view.report_truncation(cut, rows)

    def get_config(self) -> dict[str, Any]:
        return {
            "backbone": keras.saving.serialize_keras_object(self.backbone),
            "tokenizer": self.tokenizer.get_config(),
            "max_length": self.max_length,
            "max_windows": self.max_windows,
            **({} if self.mem_len is None else {"mem_len": self.mem_len}),
            "name": self.name,
            "training_state": training_state(self),
            **({"embedding": self.embedder.settings.model_dump(mode="json")} if self.embedder else {}),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        backbone = keras.saving.deserialize_keras_object(config["backbone"])
        settings = {**config, "backbone": backbone, "tokenizer": tokenizer_from_config(config["tokenizer"])}
        state = settings.pop("training_state", None)
        if "embedding" in settings:
            settings["embedding"] = Embedding(EmbeddingRecord.parse(settings["embedding"]), {})
        return with_training_state(cls(**settings), state)

    def _signature_with(self, prompt: str, unit_length: bool) -> Signature:
        """Roles that have one prompt share it, and so are traced and stored once."""
        view = self.embedding_view

        def embed(text: tf.Tensor) -> dict[str, tf.Tensor]:
            features, truncated = view.prompted(text, prompt)
            vectors = by_length(view.embed, features, view.embedding_width)
            vectors = tf.math.l2_normalize(vectors, axis=1) if unit_length else vectors
            tokens = tf.cast(features["token_ids"].row_lengths(), tf.int32)
            return {"embedding": vectors, "tokens": tokens, "truncated": truncated}

        return Signature(("text",), embed)


def checked_memory(config: EncoderConfig, mem_len: int | None, window: int) -> int:
    """How many tokens before a window it sees. By default that is as in pre-training, or else a window."""
    if mem_len is None:
        return (config.mem_len or window) if config.relative else 0
    if not config.relative:
        raise UserError(
            f"the {config.backbone} backbone has no memory, which only xlnet has: leave out --mem-len"
        )
    if not 0 <= mem_len <= LONGEST_MEMORY:
        raise UserError(f"the memory's length must be from 0 to {LONGEST_MEMORY:,} tokens, not {mem_len:,}")
    return mem_len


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
