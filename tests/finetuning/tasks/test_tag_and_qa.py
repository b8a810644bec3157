"""Whole paths of the two tasks that slide windows. Each learns on one backbone, and runs on the other."""

import json
import random

import keras
import numpy as np
import pytest
import tensorflow as tf

import xlnet_ernie as xe
from tests.corpus.samples import sentencepiece, wordpiece
from tests.samples import ENCODER, TEXTS
from xlnet_ernie.checkpoints.checkpoint import Checkpoint
from xlnet_ernie.config import EncoderConfig
from xlnet_ernie.data.examples import Columns
from xlnet_ernie.finetuning.model import load_model, model_for
from xlnet_ernie.finetuning.tasks.qa.task import QuestionAnswerer
from xlnet_ernie.finetuning.tasks.tag.task import Tagger
from xlnet_ernie.runtime.graph_model import GraphModel

pytestmark = pytest.mark.integration

FILLER = ["the", "quiet", "green", "river"]
NAMES = {"北京大学": "ORG", "上海": "地名", "77": "NUMBER"}
ODD_TEXTS = [b"", b" \n", b"\xff\xfe river \xe4\xb8", b"\x00\x01\x7f", "\ufeff🙂e\u0301\uffff ``½".encode()]
LONG_FILLER = "the quiet river 🙂 " * 20 + " " * 100_000


def untrained(backbone):
    """One layer, since tracing is most of the cost."""
    keras.utils.set_random_seed(0)
    tokenizer = sentencepiece() if backbone == "xlnet" else wordpiece()
    sizes = ENCODER | {"layers": 1, "initializer_range": 0.1}
    return Checkpoint(EncoderConfig.of_size(backbone, "tiny", tokenizer.vocab_size, **sizes), tokenizer, {})


def train(model_type, backbone, path, max_length, epochs):
    rows = model_type.head_type.read_training(path, Columns(), None)
    model = model_for(model_type.head_type, untrained(backbone), rows, max_length=max_length)
    batches = model.head.batches(rows, 16)
    model.compile(optimizer=xe.optimizer(1e-2, steps=len(batches) * epochs))
    model.optimizer.build(model.trainable_variables)
    model.fit(batches, epochs=epochs, verbose=0)
    return model


def serve(model, folder):
    served = GraphModel(xe.export(model, folder))
    return lambda **inputs: served.run("serving_default", inputs)


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    rng, lines = random.Random(0), []
    for _ in range(100):
        for word in rng.choices(FILLER, k=6):
            name = rng.choice(list(NAMES))
            lines += [f"{word}\tO", f"{name}\tB-{NAMES[name]}"][: rng.randint(1, 2)]
        lines.append("")
    (path := tmp_path_factory.mktemp("tag") / "train.conll").write_text("\n".join(lines))
    return train(Tagger, "ernie", path, 12, epochs=4)


@pytest.fixture(scope="module")
def answerer(tmp_path_factory):
    rng, paragraphs = random.Random(0), []
    for number in range(150):
        name = rng.choice(["stone 北京大学", "上海", ""])
        before, after = (" ".join(rng.choices(FILLER, k=rng.randint(1, 12))) for _ in range(2))
        answers = [{"text": name, "answer_start": len(before) + 1}] if name else []
        question = {"id": str(number), "question": "under", "answers": answers, "is_impossible": not name}
        paragraphs.append({"context": f"{before} {name} {after}", "qas": [question]})
    (path := tmp_path_factory.mktemp("qa") / "train.json").write_text(
        json.dumps({"data": [{"paragraphs": paragraphs}]})
    )
    return train(QuestionAnswerer, "xlnet", path, 16, epochs=6)


def test_an_exported_tagger_finds_whole_entities_wherever_windows_end(tagger, tmp_path):
    served = serve(tagger, tmp_path)
    openings = [*("the " * count for count in range(12)), LONG_FILLER]
    outputs = served(text=[f"{opening}北京大学 river 77 the" for opening in openings] + ["the quiet"])
    assert outputs["count"].tolist() == [2] * len(openings) + [0]
    assert outputs["labels"].tolist() == [[b"ORG", b"NUMBER"]] * len(openings) + [[b"", b""]]
    assert outputs["starts"][:-1].tolist() == [[len(text), len(text) + 11] for text in openings]
    assert outputs["ends"][:-1].tolist() == [[len(text) + 4, len(text) + 13] for text in openings]
    assert not outputs["truncated"].any()
    assert all(len(values) == len(ODD_TEXTS) for values in served(text=ODD_TEXTS).values())
    assert outputs["texts"].tolist() == [["北京大学".encode(), b"77"]] * len(openings) + [[b"", b""]]
    assert served(text=[""])["labels"].shape == (1, 0)
    assert all(len(values) == 0 for values in served(text=[]).values())


def test_an_exported_answerer_reads_past_the_first_window_and_may_abstain(answerer, tmp_path):
    served = serve(answerer, tmp_path)
    openings = [*("the " * count for count in range(1, 20)), LONG_FILLER.replace("🙂", "")]
    contexts = [f"{opening}stone 北京大学 green river" for opening in openings] + [
        "the quiet green river " * 9
    ]
    outputs = served(question=["under"] * len(contexts), context=contexts)
    assert outputs["answer"].tolist() == ["stone 北京大学".encode()] * len(openings) + [b""]
    assert outputs["start"].tolist() == [*map(len, openings), 0]
    assert outputs["end"].tolist() == [len(text) + 10 for text in openings] + [0]
    assert not outputs["truncated"].any()
    assert served(question=["under " * 6, "under " * 7], context=["", "the"])["truncated"].tolist() == [0, 1]
    assert np.isfinite(served(question=ODD_TEXTS[::-1], context=ODD_TEXTS)["score"]).all()
    assert all(len(values) == 0 for values in served(question=[], context=[]).values())
    with pytest.raises(tf.errors.InvalidArgumentError, match="differ in rows"):
        served(question=["a", "b"], context=["c"])


def test_an_entity_that_no_pieces_spell_counts_as_missed(tagger):
    entities = [{"start": 4, "end": 6, "label": "地名"}, {"start": 11, "end": 12, "label": "NUMBER"}]
    review = tagger.review(
        [{"text": "the 上海 the 77 the", "entities": entities}, {"text": "", "entities": []}]
    )
    assert review.metrics == {"f1": 0.5, "precision": 0.5, "recall": 0.5, "rows": 2, "truncated": 0}
    assert [mistake[1:3] for mistake in review.mistakes] == [("7 (NUMBER)", "77 (NUMBER)")]
    assert ("地名", "地名") in review.confusion


def test_answers_are_reviewed_and_those_not_in_their_context_are_counted(answerer, caplog):
    def row(context, *answers):
        found = [
            {"text": text, "start": context.index(text) if text in context else None} for text in answers
        ]
        return {"question": "under", "context": context, "answers": found}

    rows = [
        row("the 上海 green", "上海 green"),
        row("the 上海 the", "北京", "上海"),
        row("the"),
        row("the", "river"),
    ]
    review = answerer.review(rows)
    assert review.metrics == pytest.approx({"exact_match": 1 / 2, "f1": 2 / 3, "rows": 4, "truncated": 0})
    assert [mistake[1:3] for mistake in review.mistakes] == [("river", "(no answer)"), ("上海 green", "上海")]
    assert review.confusion[2:] == [("no answer", "no answer"), ("answer", "no answer")]
    assert len(answerer.head.batches(rows, 1)) == 3
    assert "1 questions are not trained on" in caplog.text


def test_a_model_that_does_not_abstain_always_quotes_its_context(caplog):
    model = QuestionAnswerer.from_pretrained(untrained("ernie"), max_length=9)
    contexts = [text for text in TEXTS if text] + ["🙂", "``Zoë''", "x" * 90]
    outputs = model.ask(["which river?"] * len(contexts), contexts)
    places = zip(contexts, outputs["start"], outputs["end"], strict=True)
    assert outputs["answer"].tolist() == [context[start:end] for context, start, end in places]
    assert all(outputs["answer"])
    model.report_truncation(int(outputs["truncated"].sum()), len(contexts))
    assert "7 of 7 questions are too long" in caplog.text
    with pytest.raises(xe.UserError, match="abstains=True"):
        model.dataset(["which?"], ["river"], [None])


def test_a_row_is_tagged_alike_alone_and_among_others():
    model = Tagger.from_pretrained(untrained("xlnet"), ["A", "B"], max_length=9)
    together = model.tag(TEXTS)
    assert together["count"].sum() > len(TEXTS)
    for row, text in enumerate(TEXTS):
        alone = model.tag([text])
        for name in ("starts", "ends", "scores"):
            np.testing.assert_allclose(
                together[name][row, : together["count"][row]], alone[name][0], atol=1e-5
            )


@pytest.mark.parametrize("fixture", ["tagger", "answerer"])
def test_folders_and_keras_files_keep_the_model(fixture, request, tmp_path):
    model = request.getfixturevalue(fixture)
    model.save_pretrained(tmp_path / "model")
    model.save(tmp_path / "model.keras")
    for loaded in load_model(tmp_path / "model"), keras.models.load_model(tmp_path / "model.keras"):
        assert type(loaded) is type(model) and loaded.description() == model.description()
        np.testing.assert_equal(loaded.get_weights(), model.get_weights())
    assert int(loaded.optimizer.iterations) == int(model.optimizer.iterations)


def test_a_taggers_head_follows_its_types_into_another_order(tagger):
    again = Tagger.from_pretrained(tagger.checkpoint(), labels=tagger.labels[::-1])
    np.testing.assert_array_equal(
        again.head.out.bias, np.asarray(tagger.head.out.bias)[[0, 5, 6, 3, 4, 1, 2]]
    )


def test_a_tagger_keeps_its_types_when_a_file_lacks_or_adds_one(tagger):
    rows = [{"text": "the 上海 green", "entities": [{"start": 7, "end": 12, "label": "COLOUR"}]}]
    further = model_for(Tagger.head_type, tagger.checkpoint(), rows)
    chosen = Tagger.from_pretrained(tagger.checkpoint(), labels=["NEW", "ORG"])
    assert (further.labels, chosen.labels) == (("NUMBER", "ORG", "地名", "COLOUR"), ("NEW", "ORG"))
    learnt = np.asarray(tagger.head.out.kernel)
    np.testing.assert_array_equal(np.asarray(further.head.out.kernel)[:, :7], learnt)
    np.testing.assert_array_equal(np.asarray(chosen.head.out.kernel)[:, [0, 3, 4]], learnt[:, [0, 3, 4]])

    batches = further.head.batches(rows * 16, 16).repeat(30)  # in which 上海 is not marked
    further.compile(optimizer=xe.optimizer(1e-2, steps=30))
    further.fit(batches, verbose=0)
    assert further.tag(["the 上海 green"])["labels"].tolist() == [["地名", "COLOUR"]]


def test_a_nested_entity_is_not_taught_but_is_scored(tagger, caplog):
    spans = [(4, 6, "地名"), (4, 8, "ORG")]
    nested, flat = (next(iter(tagger.dataset(["the 北京大学"], [some])))[1] for some in (spans, spans[1:]))
    np.testing.assert_array_equal(nested, flat)
    assert "1 of 2 entities overlap a longer one" in caplog.text
    entities = [dict(zip(("start", "end", "label"), span, strict=True)) for span in spans]
    metrics = tagger.score([{"text": "the 北京大学 the", "entities": entities}])
    assert (metrics["precision"], metrics["recall"]) == (1, 0.5)


def test_a_model_that_abstains_goes_on_being_taught_to(answerer):
    rows = [
        {"question": "the " * n, "context": word, "answers": [{"text": word, "start": 0}]}
        for n, word in enumerate(["river", "green", "quiet"], 1)
    ]
    further = model_for(QuestionAnswerer.head_type, answerer.checkpoint(), rows)
    assert further.head.abstains
    batches = further.head.batches(rows, 8)
    assert sorted(next(iter(batches))[1]["none"].numpy().ravel()) == [0, 0, 0, 1]
    assert len(further.predict(batches, verbose=0)["none"]) == 3


def test_keras_predicts_a_shuffled_dataset_in_the_order_of_its_rows(tagger, answerer):
    texts = ["the river", "上海", "the quiet green", "green", "quiet the"]
    for model, columns in [(tagger, (texts, [[]] * 5)), (answerer, (["the"] * 5, texts, [None] * 5))]:
        shuffled, plain = (model.dataset(*columns, shuffle=shuffle) for shuffle in (True, False))
        np.testing.assert_equal(model.predict(shuffled, verbose=0), model.predict(plain, verbose=0))
