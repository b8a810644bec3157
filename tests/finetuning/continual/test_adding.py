"""Classes and heads that join a fine-tuned model."""

import json
import random
import shutil
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest

import xlnet_ernie as xe
from tests.compatibility.test_stored import STORED
from tests.finetuning.small import untrained
from tests.training.test_resuming import stop_at
from xlnet_ernie.checkpoints.loading import load_checkpoint
from xlnet_ernie.checkpoints.record import read_record
from xlnet_ernie.checkpoints.source import SAMPLE_FILE
from xlnet_ernie.finetuning.continual import rehearsal
from xlnet_ernie.finetuning.heritage import Adding, Heritage
from xlnet_ernie.finetuning.run import finetune
from xlnet_ernie.finetuning.settings import FineTuningRun
from xlnet_ernie.finetuning.stages import Stages
from xlnet_ernie.training.callbacks import ShowProgress

pytestmark = pytest.mark.integration

OLD, FILLERS = ["river", "stone", "winter"], ["the", "a", "green", "on", "by"]


def texts_of(word, count, seed=0):
    rng = random.Random(f"{word} {seed}")
    words = [[word, *rng.choices(FILLERS, k=rng.randint(2, 4))] for _ in range(count)]
    return [" ".join(rng.sample(some, len(some))) for some in words]


def rows_of(words, count, seed=0):
    return [{"text": text, "label": word} for word in words for text in texts_of(word, count, seed)]


def columns(rows):
    return [row["text"] for row in rows], [row["label"] for row in rows]


def write(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return Path(path)


def tagged(marked, count, seed=0):
    """Each of the `marked` letters is an entity."""
    texts = [" ".join(random.Random(f"{seed} {at}").choices("aert", k=6)) for at in range(count)]
    found = [[(at, x) for at, x in enumerate(text) if x in marked] for text in texts]
    entities = [[{"start": at, "end": at + 1, "label": marked[x]} for at, x in some] for some in found]
    return [{"text": text, "entities": some} for text, some in zip(texts, entities, strict=True)]


def accuracy(outputs, rows):
    return np.mean(outputs["label"] == columns(rows)[1])


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    model = xe.TextClassifier.from_pretrained(untrained("ernie"), OLD, max_length=48)
    batches = model.dataset(*columns(rows_of(OLD, 20)), batch_size=20)
    model.compile(xe.optimizer(1e-3, steps=6))
    model.fit(batches, epochs=2, verbose=0)
    model.save_pretrained(folder := tmp_path_factory.mktemp("tuned"))
    return folder


@pytest.fixture
def here(tuned, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tuned, "tuned")
    write("new.jsonl", rows_of(["market"], 12))
    write(
        "mood.jsonl", [{"text": x["text"], "label": str("green" in x["text"])} for x in rows_of(OLD, 20, 1)]
    )


def run(cli, text, status=0):
    return cli("finetune", *text.split(), status=status)


def test_a_class_is_added_from_its_own_rows_alone(here, cli):
    before = contents("tuned")
    found = json.loads(run(cli, "new.jsonl --task classify --from tuned --add-classes --out out --json"))
    assert found["earlier_heads"]["classify"]["drop"] < 0.1 and contents("tuned") == before
    assert not any(b"the green" in content for content in contents("out").values())
    model, unseen = xe.TextClassifier.from_pretrained("out"), rows_of([*OLD, "market"], 20, 2)
    outputs = model.classify(columns(unseen)[0])
    assert model.labels == (*OLD, "market") and accuracy(outputs, unseen) > 0.9
    assert outputs["known"][-20:].mean() > 0.8
    np.testing.assert_equal(load_checkpoint("out").backbone, load_checkpoint("tuned").backbone)
    assert "Earlier heads" in Path(cli("report", "out").strip()).read_text()


def test_rehearsed_rows_are_not_counted_again(here, cli):
    write("old.jsonl", rows_of(OLD, 20))
    run(cli, "new.jsonl --task classify --from tuned --add-classes --rehearse old.jsonl --out out")
    before, after = (xe.TextClassifier.from_pretrained(x).head.known.statistics for x in ("tuned", "out"))
    assert after.sizes.tolist() == [20, 20, 20, 12]
    np.testing.assert_equal(after.counts[:3], before.counts)


def test_a_class_that_a_file_lacks_is_not_unlearnt(here, cli):
    write("some.jsonl", rows_of(OLD[:2], 15, 3))
    assert "expected drop" in run(cli, "some.jsonl --task classify --from tuned --out out --epochs 9")
    lacked = rows_of(OLD[2:], 20, 2)
    before, after = (
        accuracy(xe.TextClassifier.from_pretrained(x).classify(columns(lacked)[0]), lacked)
        for x in ("tuned", "out")
    )
    assert after >= before > 0.7


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("new.jsonl --task classify --add-head classify", "already has a head named 'classify'"),
        ("new.jsonl --task classify --add-head 情感", "in ASCII"),
        ("new.jsonl --task classify --add-head all_heads", "its own use for a signature"),
        ("new.jsonl --task classify --add-classes --out tuned --overwrite", "holds the starting model"),
        ("new.jsonl --task classify --add-classes --new-head", "cannot be combined"),
        ("new.jsonl --task regress --add-classes", "is for classify and tag"),
        ("tags.jsonl --task tag --add-classes", "the model has classify for classify"),
        ("clash.jsonl --task classify --add-classes", "'River', which clashes with the model's 'river'"),
        ("old.jsonl --task classify --add-classes", "nothing to add"),
        ("lists.jsonl --task classify --add-classes", "has lists of labels"),
        ("mood.jsonl --task classify --add-head mood --rehearse other=old.jsonl", "no head named 'other'"),
    ],
)
def test_mistakes_are_named(command, message, here, cli):
    write("clash.jsonl", rows_of(["River"], 3))
    write("old.jsonl", rows_of(OLD, 3))
    write("tags.jsonl", tagged({"a": "SEA"}, 6))
    write("lists.jsonl", [row | {"label": ["a", "b"]} for row in rows_of(OLD, 3)])
    assert message in run(cli, f"--from tuned --out out {command}", status=2)


def test_a_new_head_names_the_several_that_it_drops(here, cli):
    start = STORED / "2/models/several"
    names = ", ".join(head.name for head in load_checkpoint(start).fine_tuned)
    printed = run(cli, f"new.jsonl --task classify --from {start} --new-head --out out", status=2)
    assert f"drops all of the model's heads: {names}." in printed


def test_an_earlier_head_allows_as_many_unknown_tokens_as_the_run():
    start = load_checkpoint(STORED / "1/models/tag")
    heritage = Heritage(start, xe.TextRegressor.head_type, Adding(new_head="stars"), None)
    model = xe.TextRegressor.from_pretrained(heritage.start)
    model.max_unknown = 0.7
    assert heritage.earlier(model)["tag"].head.max_unknown == 0.7


def test_a_head_of_another_tokenizer_is_refused(tuned):
    other = xe.TextRegressor.from_pretrained(untrained("xlnet")).head
    with pytest.raises(xe.UserError, match="another tokenizer"):
        xe.TaskModel.from_pretrained(tuned).add_head("stars", other)


def test_the_first_releases_classifier_gains_a_class_with_advice(here, cli):
    start = STORED / "1/models/finetuned"
    run(cli, f"new.jsonl --task classify --from {start} --add-classes --out out --max-unknown 1")
    assert "keeps no statistics" in cli.stderr and "--rehearse" in cli.stderr
    assert load_checkpoint("out").fine_tuned[0].labels == ("even", "odd", "market")


def test_the_encoder_stays_frozen_under_a_head_that_cannot_be_measured(here, cli):
    start = STORED / "1/models/rank"
    command = f"mood.jsonl --task classify --from {start} --add-head mood --out out --max-unknown 1"
    found = json.loads(run(cli, f"{command} --keep-sample 7 --json"))
    assert found["earlier_heads"]["rank"]["drop"] == 0 and "--rehearse rank=FILE" in cli.stderr
    before, after = load_checkpoint(start), load_checkpoint("out")
    assert [head.name for head in after.fine_tuned] == ["rank", "mood"]
    np.testing.assert_equal((after.backbone, after.heads["rank"]), (before.backbone, before.heads["rank"]))

    kept = json.loads(Path("out", SAMPLE_FILE).read_text())["mood"]
    assert sorted(columns(kept)[1].count(label) for label in ("True", "False")) == [3, 4]
    run(cli, "new.jsonl --task classify --from out --add-classes --out later --max-unknown 1")
    assert [len(head.labels) for head in load_checkpoint("later").fine_tuned] == [0, 3]
    xe.TaskModel.from_pretrained("later").save_pretrained("out", overwrite=True)
    assert not list(Path().glob(f"*/{SAMPLE_FILE}"))


def test_fit_holds_an_earlier_head_and_keeps_a_record(here, cli, monkeypatch, eagerly):
    keras.utils.set_random_seed(0)
    model, unseen = xe.TaskModel.from_pretrained("tuned"), columns(rows_of(OLD, 30, 2))[0]
    model.add_head("mood", "classify", labels=["False", "True"])
    learner, start, texts = model.for_head("mood"), model.get_weights(), columns(rows_of(OLD, 20, 1))[0]
    batches = learner.dataset(texts, [str("green" in text) for text in texts], batch_size=15)
    inputs = next(iter(model.dataset(unseen, batch_size=len(unseen))))
    before = model(inputs).numpy()

    def drift(**options):
        model.set_weights(start)
        learner.compile(xe.optimizer(2e-2, steps=12))
        learner.fit(batches, epochs=3, verbose=0, **options)
        assert int(learner.optimizer.iterations) == 12
        return np.abs(model(inputs) - before).mean()

    with monkeypatch.context() as patch:
        patch.setattr(rehearsal.Rehearsal, "beside", lambda _, own, __: own)
        free = drift(max_drop=1)
        assert model.earlier_heads["classify"]["drop"] > 0.001
        assert drift(max_drop=0.001) < free and model.earlier_heads["classify"]["drop"] <= 0.001
    assert drift(max_drop=1, rehearse={"classify": columns(rows_of(OLD, 30))[0]}) < free / 2
    assert "its own texts" in model.earlier_heads["classify"]["measured_on"]

    model.save_pretrained("both")
    assert len(read_record(Path("both")).losses) == 36
    assert "as the head mood" in Path(cli("report", "both").strip()).read_text()


def test_a_record_from_python_has_each_steps_own_loss(tuned, tmp_path, eagerly):
    model = xe.TextClassifier.from_pretrained(tuned)
    batches = model.dataset(*columns(rows_of(OLD, 3)), batch_size=4, shuffle=False).map(lambda *both: both)
    model.compile(keras.optimizers.SGD(0.0))
    model.fit(batches, verbose=0)
    model.save_pretrained(tmp_path)
    losses = [float(model.head.loss()(labels, model(inputs))) for inputs, labels in batches]
    assert [loss for _, loss in read_record(tmp_path).losses] == pytest.approx(losses, abs=1e-4)


@pytest.fixture
def one_stage(monkeypatch, eagerly):
    monkeypatch.setattr("xlnet_ernie.finetuning.sides.is_scarce", lambda *_: False)


@pytest.mark.slow
def test_a_stopped_run_that_adds_a_head_resumes_exactly(here, one_stage, monkeypatch):
    monkeypatch.setattr(Stages, "_choose", lambda _: "fine-tuned")
    adding = Adding(new_head="mood", max_drop=0.002)
    settings = {"epochs": 1, "batch_size": 14, "learning_rate": 1e-2, "adding": adding}
    finetune(whole := FineTuningRun("classify", "tuned", Path("mood.jsonl"), Path("whole"), **settings))
    broken = replace(whole, out=Path("broken"))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ShowProgress, "on_train_batch_end", stop_at(1).on_train_batch_end)
        finetune(broken)
    finetune(broken)
    assert contents("broken") == contents("whole")


@pytest.mark.slow
def test_a_tagger_gains_a_type_from_texts_whose_earlier_types_are_unmarked(here, one_stage, cli):
    head = (model := xe.Tagger.from_pretrained(untrained("ernie"), ["SEA"])).head
    head.fit_frozen(head.batches(tagged({"a": "SEA"}, 200)).source)
    model.save_pretrained("tagger")
    write("tags.jsonl", tagged({"r": "ROCK"}, 100, 1))
    write("test.jsonl", tagged({"a": "SEA", "r": "ROCK"}, 20, 2))
    flags = "--epochs 1 --eval test.jsonl --json"
    found = json.loads(run(cli, f"tags.jsonl --task tag --from tagger --add-classes --out out {flags}"))
    assert found["f1"] > 0.95 and found["earlier_heads"]["tag"]["drop"] <= 0.01
    assert load_checkpoint("out").fine_tuned[0].labels == ("SEA", "ROCK")
