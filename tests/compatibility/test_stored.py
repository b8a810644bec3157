"""What earlier releases stored opens, and gives what it gave then."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.compatibility import stored

RELEASES = sorted((Path(__file__).parent / "stored").iterdir())
MODELS = [path for release in RELEASES for path in sorted((release / "models").iterdir())]


def expected(release, name):
    return json.loads((release / "expected.json").read_text(encoding="utf-8"))[name]


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))
    return request.param


@pytest.mark.parametrize("model", MODELS, ids=lambda path: f"{path.parents[1].name}-{path.name}")
def test_a_model_gives_its_answers(model):
    stored.assert_reproduced(stored.of_model(model), expected(model.parents[1], f"models/{model.name}"))


def test_a_corpus_holds_its_tokens(release):
    stored.assert_reproduced(stored.of_corpus(Path("corpus")), expected(release, "corpus"))


def test_a_recipe_resumes_its_run_to_the_same_end(release, cli):
    printed = cli(*stored.PRETRAIN.split())
    assert json.loads(printed)["resumed_from"] > 0
    stored.assert_reproduced(stored.of_run(printed, Path("pretraining")), expected(release, "pretraining"))


def test_finetuning_resumes_to_the_same_end(release, cli):
    printed = cli(*stored.FINETUNE.split())
    assert "Resuming at step" in cli.stderr
    found, then = stored.of_run(printed, Path("finetuning")), expected(release, "finetuning")
    record = json.loads((release / "models/finetuned/finetuning.json").read_text(encoding="utf-8"))
    # Version 1 went back to an earlier epoch. Its record has the last one's scores, which must be ours.
    same = then if record["kept_epoch"] == record["epochs"] else {"losses": then["losses"]}
    stored.assert_reproduced(found, same | record["scores"][-1])


def test_records_of_runs_give_their_reports(release, cli):
    for folder, words in {"models/xlnet": "sentence_distance", "models/finetuned": "accuracy"}.items():
        cli("report", folder)
        assert words in Path(folder, "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("recipe.yaml", stored.PRETRAIN),
        ("corpus/prepared-corpus.json", stored.PRETRAIN),
        ("pretraining/run.json", stored.PRETRAIN),
        ("pretraining/checkpoints/*/state.json", stored.PRETRAIN),
        ("finetuning/unfinished/*/state.json", stored.FINETUNE),
        ("models/tag/xlnet_ernie.json", "predict models/tag"),
        ("models/finetuned/finetuning.json", "report models/finetuned"),
    ],
    ids=lambda text: text.split()[0],
)
def test_a_later_format_is_refused_and_left_alone(file, command, release, cli):
    [path] = Path().glob(file)
    later = re.sub(r'(format_version"?: ?)\d+', r"\g<1>99", path.read_text(encoding="utf-8"), count=1)
    path.write_text(later, encoding="utf-8")
    assert re.search("has format version 99.*Upgrade", cli(*command.split(), status=2))
    assert path.read_text(encoding="utf-8") == later
