"""Answering a question with a stretch of its context."""

import logging
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from xlnet_ernie.checkpoints.checkpoint import Checkpoint, HeadRecord
from xlnet_ernie.checkpoints.loading import Pretrained, load_checkpoint
from xlnet_ernie.data.examples import Columns
from xlnet_ernie.data.questions import read_questions
from xlnet_ernie.errors import FileError, UserError
from xlnet_ernie.finetuning.model import Mistake, Outputs, TaskModel
from xlnet_ernie.finetuning.tasks.qa.head import AnswerHead
from xlnet_ernie.finetuning.tasks.qa.rehearsal import unanswerable
from xlnet_ernie.finetuning.tasks.qa.scoring import Agreement, agreement
from xlnet_ernie.finetuning.tasks.qa.search import Spans, best_answers, best_spans
from xlnet_ernie.finetuning.tasks.qa.targets import Reading, locate, read_contexts, window_targets
from xlnet_ernie.layers.basic import Tensor, serializable
from xlnet_ernie.models.backbone import Backbone
from xlnet_ernie.models.weights import Weights
from xlnet_ernie.runtime.encoder import Row
from xlnet_ernie.runtime.features import by_length, padded
from xlnet_ernie.runtime.signature import Signature, as_tensors
from xlnet_ernie.text.tokenizer import Tokenizer
from xlnet_ernie.training.batches import RowBatches

log = logging.getLogger(__name__)

NO_ANSWER = "(no answer)"


@serializable
class QuestionAnswerer(TaskModel):
    """Finds a question's answer in a context of any length. If it `abstains`, it may say that there is none.

    As a Keras model it returns the logits `start` [B, T], `length` [B, L] and `none` [B, 1].
    """

    task = "qa"
    main_metric = "f1"

    def __init__(
        self,
        backbone: Backbone,
        tokenizer: Tokenizer,
        abstains: bool = False,
        max_length: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(backbone, tokenizer, max_length, **kwargs)
        backbone.pooler.trainable = False  # the head does not read it
        self.abstains = abstains
        self._has_abstained = False  # in an earlier training, which this one must not undo
        self.head = AnswerHead(backbone.config, dtype=self.dtype_policy)

    @classmethod
    def from_pretrained(
        cls,
        model: Pretrained,
        *,
        abstains: bool | None = None,
        max_length: int | None = None,
        max_windows: int | None = None,
    ) -> Self:
        """From a folder or a hub name. One that answers already keeps its head, and settings not given."""
        checkpoint = load_checkpoint(model)
        if abstains is None and (earlier := cls._earlier(checkpoint)):
            abstains = earlier.options.get("abstains")
        return cls._restored(checkpoint, max_length, max_windows, abstains=bool(abstains))

    def settings(self) -> dict[str, Any]:
        return {"options": {"abstains": self.abstains}}

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"abstains": self.abstains}

    def description(self) -> dict[str, Any]:
        return super().description() | {"abstains": self.abstains}

    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: Mapping[str, Tensor], training: bool = False) -> dict[str, Tensor]:
        """Besides a backbone's inputs it takes `passage` [B, T], and `start` [B], on which lengths depend."""
        states, start_logits, none_logits = self._encode(inputs, training)
        starts = ops.cast(inputs["start"], "int32")[:, None]
        length_logits = self.head.length_logits(states, inputs["passage"], starts)[:, 0]
        return {"start": start_logits, "length": length_logits, "none": none_logits}

    def compile(self, optimizer: Any = "adamw", loss: Any = None, **kwargs: Any) -> None:
        """As Keras's. The default loss is XLNet's: half the sum of the three cross-entropies."""
        if loss is None:
            loss = {name: keras.losses.SparseCategoricalCrossentropy(True) for name in ("start", "length")}
            loss["none"] = keras.losses.BinaryCrossentropy(from_logits=True)
            kwargs["loss_weights"] = kwargs.get("loss_weights") or dict.fromkeys(loss, 0.5)
        super().compile(optimizer=optimizer, loss=loss, **kwargs)

    def dataset(
        self,
        questions: Iterable[str],
        contexts: Iterable[str],
        answers: Iterable[str | None],
        starts: Iterable[int | None] | None = None,
        *,
        batch_size: int = 32,
        shuffle: bool = True,
        seed: int = 0,
    ) -> tf.data.Dataset:
        """Batches of windows for `fit` and `evaluate`. An empty answer, or None, means that there is none.

        An answer lies at its character in `starts`, or else where the context first has it as whole words.
        If the model has learnt to abstain, shuffled batches make up for a lack of unanswerable questions.
        """
        question, context = as_tensors([questions, contexts])
        asked, passages = ([text.decode() for text in texts.numpy()] for texts in (question, context))
        places = locate(passages, answers, starts)
        if None in places and not self.abstains:
            raise UserError(
                f"question {places.index(None)} has no answer: make the model with `abstains=True`"
            )
        self._check_vocabulary([question, context])
        rehearses = shuffle and self.abstains and self._has_abstained
        if made := unanswerable(asked, passages, places, seed) if rehearses else []:
            log.info(
                "To keep abstaining, %s questions are also asked without their answers.", f"{len(made):,}"
            )
            question, context = as_tensors(list(zip(*zip(asked, passages, strict=True), *made, strict=True)))
        reading = self._reading(question, context)
        self.report_truncation(int(np.sum(reading.truncated[: len(places)])), len(places))
        targets = window_targets(reading, places + [None] * len(made), self.tokenizer.special.cls)
        features, lengths = reading.features, reading.features["token_ids"].row_lengths()
        own = lengths[reading.windows.rows < len(places)]

        @tf.autograph.experimental.do_not_convert
        def batch(rows: tf.Tensor) -> tuple[dict[str, tf.Tensor], dict[str, tf.Tensor]]:
            inputs = padded(features, rows)
            inputs["passage"] &= inputs["padding_mask"]
            wanted = {name: tf.gather(values, rows) for name, values in targets.items()}
            return inputs | {"start": wanted["start"]}, wanted

        return RowBatches(batch, lengths, batch_size, shuffle, seed).dataset(predicted=len(own))

    def ask(self, questions: Iterable[str], contexts: Iterable[str]) -> dict[str, np.ndarray]:
        """`answer`, `start`, `end`, `score` and `truncated`, each [B], as an export serves them."""
        return self.answer("serving_default", question=questions, context=contexts)

    def signatures(self) -> dict[str, Signature]:
        return super().signatures() | {"serving_default": Signature(("question", "context"), self._ask)}

    def report_truncation(self, cut: int, rows: int) -> None:
        if cut:
            log.warning("%s of %s questions are too long, and lose their ends.", f"{cut:,}", f"{rows:,}")

    @classmethod
    def read_training(cls, path: Path, columns: Columns, limit: int | None) -> list[Row]:
        questions = read_questions(path, columns, limit=limit)
        if all(answer.start is None for question in questions for answer in question.answers):
            rows = f"none of the first {limit:,} questions" if limit else "no question"
            raise FileError(path, f"{rows} has an answer in its context to learn from")
        return [asdict(question) for question in questions]

    @classmethod
    def for_rows(cls, checkpoint: Checkpoint, rows: Sequence[Row], **windows: Any) -> Self:
        abstains = None if all(row["answers"] for row in rows) else True
        return cls.from_pretrained(checkpoint, abstains=abstains, **windows)

    @classmethod
    def group_of(cls, row: Row) -> Hashable:
        return row["context"]

    @classmethod
    def labels_of(cls, row: Row) -> Iterable[Hashable]:
        return [bool(row["answers"])]

    def read(
        self, path: Path, columns: Columns, limit: int | None = None, labelled: bool = True
    ) -> list[Row]:
        return [asdict(row) for row in read_questions(path, columns, labelled=labelled, limit=limit)]

    def training_data(self, rows: Sequence[Row], batch_size: int, seed: int) -> tf.data.Dataset:
        """Each question teaches the first of its answers that is in its context."""
        usable: list[tuple[Any, ...]] = []
        for row in rows:
            placed = [answer for answer in row["answers"] if answer["start"] is not None]
            if placed or not row["answers"]:
                answer = placed[0] if placed else {"text": "", "start": None}
                usable.append((row["question"], row["context"], answer["text"], answer["start"]))
        if lost := len(rows) - len(usable):
            log.warning(
                "%s questions are not trained on: their answers are not in their contexts.", f"{lost:,}"
            )
        questions, contexts, answers, starts = ([each[index] for each in usable] for index in range(4))
        return self.dataset(questions, contexts, answers, starts, batch_size=batch_size, seed=seed)

    def metrics_of(self, rows: Sequence[Row], outputs: Outputs) -> dict[str, float]:
        means = np.mean(list(map(_agreement, rows, outputs["answer"])), axis=0)
        return dict(zip(Agreement._fields, means.tolist(), strict=True))

    def confusion_of(self, rows: Sequence[Row], outputs: Outputs) -> list[tuple[str, str]]:
        if not self.abstains:
            return []
        names = {True: "answer", False: "no answer"}
        pairs = zip(rows, outputs["answer"], strict=True)
        return [(names[bool(row["answers"])], names[bool(answer)]) for row, answer in pairs]

    def mistakes_of(self, rows: Sequence[Row], outputs: Outputs) -> list[Mistake]:
        mistakes = []
        for row, answer, score in zip(rows, outputs["answer"], outputs["score"].tolist(), strict=True):
            if not (result := _agreement(row, answer)).exact_match:
                expected = " | ".join(dict.fromkeys(each["text"] for each in row["answers"])) or NO_ANSWER
                text = f"{row['question']}\n{row['context']}"
                mistakes.append(Mistake(text, expected, answer or NO_ANSWER, score * (1 - result.f1)))
        return mistakes

    def _kept_head(self, earlier: HeadRecord, weights: Weights) -> Weights | None:
        self._has_abstained = bool(earlier.options.get("abstains"))
        return weights

    def _reading(self, question: tf.Tensor, context: tf.Tensor) -> Reading:
        return read_contexts(question, context, self.tokenizer, self.backbone.kind, self.max_length)

    def _encode(self, inputs: Mapping[str, Tensor], training: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        """The backbone's states, and the logits that need no start."""
        tokens = {name: inputs[name] for name in ("token_ids", "segment_ids", "padding_mask")}
        states = self.backbone(tokens, training=training).hidden
        summary = self.backbone.summary_positions(inputs["padding_mask"])
        return states, *self.head(states, inputs["passage"], summary, training=training)

    def _ask(self, question: tf.Tensor, context: tf.Tensor) -> dict[str, tf.Tensor]:
        reading = self._reading(question, context)

        def run(inputs: dict[str, tf.Tensor]) -> tf.Tensor:
            passage = inputs["passage"] & inputs["padding_mask"]
            states, start_logits, none_logits = self._encode(inputs | {"passage": passage})
            lengths = partial(self.head.length_logits, states, passage)
            spans = best_spans(start_logits, lengths, passage, inputs["opens"], inputs["closes"])
            return tf.stack([*spans, none_logits[:, 0]], 1)

        words = {
            name: reading.windows.spread(getattr(reading.pieces, name), False) for name in ("opens", "closes")
        }
        *spans, none_logits = tf.unstack(
            by_length(run, reading.features | words, len(Spans._fields) + 1), axis=1
        )
        return best_answers(reading, context, Spans(*spans), none_logits if self.abstains else None)


def _agreement(row: Row, predicted: str) -> Agreement:
    return agreement(row["question"], predicted, [answer["text"] for answer in row["answers"]])
