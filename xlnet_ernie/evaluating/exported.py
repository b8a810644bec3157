"""An export behind a model's methods: the server's own code answers, and the tasks' heads read and score."""

import inspect
import logging
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from xlnet_ernie.checkpoints.checkpoint import HeadRecord
from xlnet_ernie.checkpoints.embedding import Embedding, EmbeddingRecord, Role
from xlnet_ernie.client.protocol import DEFAULT_SIGNATURE
from xlnet_ernie.client.tensors import decode_strings, read_signatures
from xlnet_ernie.config import EncoderConfig
from xlnet_ernie.data.examples import Columns, read_examples
from xlnet_ernie.data.stored import read_json
from xlnet_ernie.errors import FileError, UserError
from xlnet_ernie.finetuning.catalog import BUILT_IN, TaskSpec, stored_head_type
from xlnet_ernie.finetuning.head import Head, Outputs
from xlnet_ernie.finetuning.model import TaskModel
from xlnet_ernie.models.backbone import Backbone
from xlnet_ernie.models.weights import build_backbone
from xlnet_ernie.runtime.encoder import EncoderView, TextEncoder
from xlnet_ernie.runtime.graph_model import read_meta_graph
from xlnet_ernie.runtime.names import PAIR_SIGNATURE
from xlnet_ernie.runtime.signature import Row, Signature
from xlnet_ernie.server.model import ABOUT_FILE, Model
from xlnet_ernie.server.status import RequestError
from xlnet_ernie.text.tokenizer import Tokenizer
from xlnet_ernie.text.wordpiece import SPECIAL_TOKENS, WordPieceTokenizer

log = logging.getLogger(__name__)


class Version:
    """One version's folder. Its weights are loaded when it is first asked."""

    def __init__(self, folder: Path) -> None:
        if not (folder / ABOUT_FILE).exists():
            raise FileError(folder, f"was not written by `xlnet-ernie export`: it has no {ABOUT_FILE}")
        self.folder, self.about = folder, read_json(folder / ABOUT_FILE)
        try:
            self._specs = read_signatures(read_meta_graph(folder).signature_def)
        except (DecodeError, IndexError):
            raise FileError(folder / "saved_model.pb", "is cut short or damaged") from None
        self.signatures = {
            name: Signature(
                tuple(sorted(inputs, key=lambda x: x not in ("text", "question"))),
                partial(self._run, name),
                tuple(key for key, spec in inputs.items() if len(spec.shape or ()) > 1),
            )
            for name, (inputs, _) in self._specs.items()
            if all(spec.dtype == object for spec in inputs.values())
        }
        self._later = self.about.get("heads", {})
        self._first = self.about.get("head", self.about.get("task"))  # the first release named none
        self._first = DEFAULT_SIGNATURE if self._first in self._later else self._first
        self.heads = tuple(map(self._record, [self._first, *self._later])) if self._first else ()

    def about_head(self, name: str) -> dict[str, Any]:
        return dict(self._later.get(name, self.about))

    def signatures_of(self, head: str) -> dict[str, str]:
        """A head's signatures, by the names that they would have if it were the first."""
        single, pair = (
            (head, f"{head}_{PAIR_SIGNATURE}") if head in self._later else (DEFAULT_SIGNATURE, PAIR_SIGNATURE)
        )
        takes_either = pair in self.signatures and pair not in self._later
        return {DEFAULT_SIGNATURE: single} | ({PAIR_SIGNATURE: pair} if takes_either else {})

    def _record(self, name: str) -> HeadRecord:
        """The description has never said what a head takes, but its signatures do."""
        about, own = self.about_head(name), self.signatures_of(name)
        if own[DEFAULT_SIGNATURE] not in self._specs:
            raise FileError(
                self.folder, f"lacks the signature {own[DEFAULT_SIGNATURE]}, which {ABOUT_FILE} describes"
            )
        inputs, outputs = self._specs[own[DEFAULT_SIGNATURE]]
        values = {key: about[key] for key in ("task", "labels") if key in about} | {
            "name": name,
            "pair": None if PAIR_SIGNATURE in own else "text_pair" in inputs,
            "max_length": self.about.get("max_length"),
            "options": {"multi_label": "selected" in outputs} if about.get("task") == "classify" else {},
        }
        return HeadRecord.parse(values, str(self.folder / ABOUT_FILE))

    @cached_property
    def _model(self) -> Model:
        try:
            model = Model(self.folder, version=0)
        except (tf.errors.OpError, RuntimeError, ValueError) as error:
            if isinstance(error, UserError):
                raise
            reason = str(getattr(error, "message", error)).strip().partition("\n")[0]
            raise FileError(self.folder, f"cannot be loaded, and may be damaged: {reason}") from None
        log.info("Running %s as %s, as the server would.", self.folder, model.runs_as)
        return model

    def _run(self, signature: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        try:
            return {name: decode_strings(x) for name, x in self._model.run(signature, inputs).items()}
        except RequestError as error:
            raise FileError(self.folder, f"failed to answer: {error}") from None


class Export(TextEncoder):
    """It answers and embeds, and does nothing else. `serving_default` is that of the first of `heads`."""

    def __init__(self, version: Version, heads: Sequence[HeadRecord]) -> None:
        about, embedding = version.about.get("embedding"), None
        if about:  # Prompts and pooling are in the graph. How vectors are compared is not.
            compared = {key: about[key] for key in ("similarity", "unit_length") if key in about}
            embedding = Embedding(EmbeddingRecord.parse(compared, str(version.folder / ABOUT_FILE)), {})
        backbone, tokenizer = _idle_encoder()
        super().__init__(backbone, tokenizer, embedding=embedding)
        self._version, self._first = version, heads[0].name if heads else DEFAULT_SIGNATURE

    def signatures(self) -> dict[str, Signature]:
        every, own = self._version.signatures, self._version.signatures_of(self._first)
        others = {name: served for name, served in every.items() if name != PAIR_SIGNATURE}
        return others | {name: every[served] for name, served in own.items()}

    def answer(self, signature: str, **inputs: Iterable[Any]) -> dict[str, np.ndarray]:
        served = self.signature_named(signature)
        tensors = served.tensors_of(served.rows(inputs))
        return served.function(**{name: x.numpy() for name, x in zip(served.inputs, tensors, strict=True)})

    def answering(self, signature: str, rows: Sequence[Row]) -> AbstractContextManager[object]:
        return nullcontext()

    def embed(self, texts: Iterable[str], role: Role | None = None, *, normalize: bool = False) -> np.ndarray:
        name = f"embed_{role}" if f"embed_{role}" in self.signatures() else "embed"
        vectors = self.answer(name, text=texts)["embedding"]
        return np.asarray(tf.math.l2_normalize(vectors, axis=1)) if normalize else vectors

    def read(
        self,
        path: Path,
        columns: Columns,
        limit: int | None = None,
        labelled: bool = True,
        signature: str = DEFAULT_SIGNATURE,
    ) -> Sequence[Row]:
        if self.heads:
            return super().read(path, columns, limit, labelled, signature)
        if not {*(inputs := self.signature_named(signature).inputs)} <= {"text", "text_pair"}:
            raise UserError(f"to read {' and '.join(inputs)} from a file, give --task FILE.py:CLASS")
        rows = read_examples(path, columns, labelled=labelled, pair="text_pair" in inputs, limit=limit)
        return list(map(asdict, rows))

    def description(self) -> dict[str, Any]:
        return self._version.about_head(self._first)

    def report_truncation(self, cut: int, rows: int) -> None:
        if cut:
            advice = "To read more, export the model with a higher --max-length or --max-windows."
            log.warning("%s of %s rows are longer than the export reads. %s", f"{cut:,}", f"{rows:,}", advice)


class TaskExport(Export, TaskModel):
    """An export of a fine-tuned model, which is scored as that is."""

    def __init__(self, version: Version, heads: Sequence[HeadRecord], tasks: Sequence[TaskSpec]) -> None:
        super().__init__(version, heads)
        for record in heads:
            about = version.about_head(record.name)
            taken = inspect.signature(stored_head_type(record.task, tasks).__init__).parameters
            options = {key: about[key] for key in taken if key in about and key != "labels"}
            lost = FileError(
                version.folder, f"lacks its {record.task} head's options. Give the model's folder."
            )
            try:
                head = judge(record.replace(options=options | record.options), tasks)
            except TypeError:
                raise lost from None
            if record.task not in BUILT_IN and head.options().keys() - about.keys():
                raise lost  # Its defaults could read or score otherwise than it was trained to.
            self.add_head(record.name, head)

    def outputs_for(self, rows: Sequence[Row]) -> Outputs:
        outputs = super().outputs_for(rows)
        if self.task == "classify" and "confidence" not in outputs:  # as in the first release
            return {**outputs, "confidence": outputs["probabilities"].max(axis=1)}
        return outputs


def judge(record: HeadRecord, tasks: Sequence[TaskSpec]) -> Head:
    """A head that reads files and scores outputs. It has no model behind it, and cannot answer."""
    settings = {"labels": record.labels, "pair": record.pair, **record.options}
    view = EncoderView(*_idle_encoder(), record.max_length, record.max_windows)
    return stored_head_type(record.task, tasks).variant(settings)(view, name=record.name, **settings)


@cache  # A model takes only heads of its own encoder.
def _idle_encoder() -> tuple[Backbone, Tokenizer]:
    """The least that a model or a head can be made on. It is never run."""
    tokenizer = WordPieceTokenizer([*SPECIAL_TOKENS.values(), "a"])
    sizes = {"layers": 1, "width": 2, "heads": 1, "feed_forward": 2}
    return build_backbone(EncoderConfig.of_size("xlnet", "tiny", tokenizer.vocab_size, **sizes)), tokenizer
