"""A run's stages and its choice among them, on a tiny model."""

import json
from dataclasses import replace

import numpy as np
import pytest

import xlnet_ernie as xe
from tests.finetuning.small import untrained
from tests.finetuning.test_run import distinct, write_rows
from tests.training.cases import assert_close
from tests.training.test_resuming import stop_at
from xlnet_ernie.checkpoints.record import read_record
from xlnet_ernie.checkpoints.tensor_files import read_tensors
from xlnet_ernie.data.columns import Columns
from xlnet_ernie.finetuning import stages
from xlnet_ernie.finetuning.comparison import Estimate
from xlnet_ernie.finetuning.defaults import micro_batches
from xlnet_ernie.finetuning.model import TaskModel
from xlnet_ernie.finetuning.run import finetune
from xlnet_ernie.finetuning.settings import FineTuningRun
from xlnet_ernie.training.callbacks import ShowProgress

pytestmark = pytest.mark.integration

TEXTS, LABELS = distinct(160)


@pytest.fixture
def run(tmp_path, monkeypatch, eagerly):
    monkeypatch.setattr(stages, "self_training_steps", lambda *_: 3)
    xe.TextEncoder.from_pretrained(untrained("ernie", dropout=0.1)).save_pretrained(tmp_path / "base")
    (pool := tmp_path / "pool.txt").write_text("\n".join(TEXTS[50:]))
    train = write_rows(tmp_path / "train.jsonl", TEXTS[:60], LABELS[:60])
    settings = {"epochs": 1, "batch_size": 24, "unlabelled": [str(pool)]}
    return FineTuningRun("classify", str(tmp_path / "base"), train, tmp_path / "out", **settings)


def score_as(monkeypatch, *scores):
    """The stages get these scores in turn, with no uncertainty."""
    estimates = iter([Estimate(score, 0, 1, np.zeros(2)) for score in scores])
    monkeypatch.setattr(stages, "estimate", lambda *_: next(estimates))


def kept(run):
    return [each.name for each in read_record(run.out).candidates if each.kept]


@pytest.mark.usefixtures("untraced")
def test_a_baseline_that_few_rows_cannot_beat_is_kept_and_fitted_to_every_row(run, monkeypatch):
    score_as(monkeypatch, 0.8, 0.8, 0.75)
    finetune(run)
    model = xe.TextClassifier.from_pretrained(run.out)
    assert kept(run) == ["frozen encoder"]
    frozen = xe.TextClassifier.from_pretrained(run.start_from, model.labels)
    np.testing.assert_equal(model.backbone.get_weights(), frozen.backbone.get_weights())
    frozen.head.fit_frozen(frozen.dataset(TEXTS[:60], LABELS[:60]).source)
    temperatures = frozen.head.out.kernel.numpy() / model.head.out.kernel.numpy()
    np.testing.assert_allclose(temperatures, temperatures.mean(), rtol=1e-3)


@pytest.mark.usefixtures("untraced")
def test_unlabelled_text_that_hurts_is_left_out(run, monkeypatch, caplog):
    caplog.set_level("INFO", "xlnet_ernie")
    score_as(monkeypatch, 0.5, 0.7, 0.6)
    monkeypatch.setattr(stages, "micro_batches", lambda tokens, _: 2)
    turns, compile_model = [], TaskModel.compile

    def watched(model, *args, **options):
        turns.append(options["accumulate"])
        compile_model(model, *args, **options | {"accumulate": 1})  # an eager step cannot be split

    monkeypatch.setattr(TaskModel, "compile", watched)
    finetune(run)
    assert turns == [1, 2, 1]  # only the pool's batches are split
    assert kept(run) == ["fine-tuned"] and "did not help" in caplog.text
    assert [name for name, _ in read_record(run.out).stages][-1] == "Fine-tuning on all rows"
    assert "Using 100 of 110 unlabelled texts" in caplog.text


def test_only_long_batches_of_a_large_model_are_read_in_turns():
    base, small = (xe.EncoderConfig.of_size("ernie", size, 100) for size in ("base", "small"))
    assert [micro_batches(32 * length, base) for length in (64, 65, 256)] == [1, 2, 4]
    assert micro_batches(32 * 512, small) == 1


@pytest.mark.usefixtures("untraced")
def test_a_run_stopped_in_self_training_ends_as_an_unbroken_one(run, monkeypatch):
    score_as(monkeypatch, 0.5, 0.6, 0.7, 0.5, 0.6, 0.7)
    review, broken = finetune(run), replace(run, out=run.out.with_name("broken"))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ShowProgress, "on_train_batch_end", stop_at(4).on_train_batch_end)
        finetune(broken)
    assert (broken.out / "unfinished/self-training/step-2").exists()
    assert finetune(broken) == review and read_record(broken.out) == read_record(run.out)
    assert_close(*(read_tensors(each.out / "weights.safetensors") for each in (broken, run)), tolerance=0)
    assert kept(run) == ["with unlabelled text"] and not (broken.out / "unfinished").exists()

    answers = xe.TextClassifier.from_pretrained(run.out).classify([*TEXTS[60:], "岩石" * 9 + "," * 30])
    assert answers["known"][:-1].mean() > 0.8 and not answers["known"][-1]
    assert list(answers["top_labels"][:, 0]) == list(answers["label"])
    np.testing.assert_array_equal(answers["confidence"], answers["probabilities"].max(axis=1))


@pytest.mark.slow
def test_a_tagger_and_a_multi_label_classifier_learn_from_unlabelled_text(run, monkeypatch):
    def entities(text):
        return [[at, at + 5, "WATER"] for at in range(len(text)) if text.startswith("river", at)]

    files = {
        "tag": [{"text": text, "entities": entities(text)} for text in TEXTS[:60]],
        "classify": [
            {"text": text, "label": [x for x in ("river", "the") if x in text]} for text in TEXTS[:60]
        ],
    }
    for task, rows in files.items():
        score_as(monkeypatch, 0.5, 0.6, 0.7)
        run.train.write_text("\n".join(map(json.dumps, rows)))
        columns = replace(run.columns, blank_labels="none")
        finetune(replace(run, task=task, columns=columns, overwrite=True))
        assert read_record(run.out).stages[-1] == ("Self-training on all rows", 11)


def test_a_taggers_lesson_has_gold_tags_and_its_own_guesses():
    head = xe.Tagger.from_pretrained(untrained("ernie"), ["SEA"]).head
    head.out.bias.assign([0, 0, 30])  # it guesses I everywhere
    rows = [{"text": "海" * 9, "entities": [{"start": 0, "end": 1, "label": "SEA"}]}]
    lesson = head.self_training(rows, [{"text": "我" * 5}] * 4, 8, 0, None)
    inputs, targets = lesson.batches.source[0]
    is_text = inputs["padding_mask"].numpy() & (
        inputs["token_ids"].numpy() > max(head.encoder.tokenizer.special)
    )
    np.testing.assert_allclose(np.sum(targets, axis=1), is_text, atol=1e-6)
    tags = np.argmax(targets, axis=1)
    assert set(tags[:4][is_text[:4]]) == {2} and not tags[4, 2:].any() and tags[4, 1] == is_text[4, 1]


@pytest.mark.parametrize(
    ("pool", "changes", "problem"),
    [
        ("\n".join([TEXTS[70]] * 99), {}, "only 1 of 99 unlabelled texts.*98 repeats"),
        ("\n".join(f"река {'камень ' * n}" for n in range(30)), {}, "30 that the vocabulary cannot spell"),
        ("\n \n", {}, "holds no text"),
        ("a text", {"task": "regress"}, "not for regress"),
    ],
    ids=["repeats", "language", "empty", "task"],
)
def test_unlabelled_text_that_is_of_no_use_is_refused(run, pool, changes, problem):
    write_rows(run.train, TEXTS[:60], [0, 1] * 30)
    run.train.with_name("pool.txt").write_text(pool)
    with pytest.raises(xe.UserError, match=problem):
        finetune(replace(run, **changes))


def test_a_named_encoding_is_that_of_the_unlabelled_text_too(run, caplog):
    run.train.with_name("pool.txt").write_bytes("海\n".encode("big5") * 3)
    with pytest.raises(xe.UserError, match="only 1 of 3 unlabelled texts"):
        finetune(replace(run, columns=Columns(encoding="big5")))
    assert "pool.txt as BIG5" in caplog.text


def test_a_learnt_class_that_the_file_lacks_is_not_trained_away(run):
    xe.TextClassifier.from_pretrained(run.start_from, ["old", *set(LABELS)]).save_pretrained(
        run.out / "tuned"
    )
    further = replace(run, start_from=str(run.out / "tuned"), out=run.out / "further")
    finetune(replace(further, precision="mixed_bfloat16"))
    record = read_record(further.out)
    assert not record.losses and "unlabelled texts" in record.earlier_heads[0].measured_on


def test_ordinary_fit_starts_from_a_linear_head_and_finds_a_rare_class(tmp_path):
    rare = [text for text, label in zip(TEXTS, LABELS, strict=True) if label == "water"]
    common = [text for text in TEXTS if text not in rare]
    model = xe.TextClassifier.from_pretrained(untrained("ernie"), ["other", "water"])
    model.compile(run_eagerly=True)
    model.fit(model.dataset(common[:80] + rare[:6], ["other"] * 80 + ["water"] * 6).repeat(1), verbose=0)
    before = model.classify(rare[6:] + common[80:])
    assert np.mean(before["label"][: len(rare) - 6] == "water") > 0.5
    assert model.head.unused_in(before) == set()
    assert model.head.unused_in({"label": before["label"][before["label"] == "other"]}) == {"water"}

    model.calibrate(rare[6:] + common[80:], ["water"] * (len(rare) - 6) + ["other"] * (len(common) - 80))
    model.save(tmp_path / "model.keras")
    after = xe.load_keras(tmp_path / "model.keras").classify(rare[6:] + common[80:])
    assert list(after["label"]) == list(before["label"]) and 0.9 < after["known"].mean() < 1
    assert not np.allclose(after["confidence"], before["confidence"])
