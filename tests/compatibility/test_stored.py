"""What earlier releases stored opens, and gives what it gave then."""

import json
import logging
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.compatibility import stored
from xlnet_ernie.checkpoints.loading import load_checkpoint
from xlnet_ernie.client import Client
from xlnet_ernie.server import Server

STORED = Path(__file__).resolve().parent / "stored"
RELEASES = sorted(path.parent for path in STORED.glob("*/corpus"))
RUNS = {
    (file.parent / folder).resolve(): run
    for file in sorted(STORED.glob("*/runs.json"))
    for folder, run in json.loads(file.read_text()).items()
}


def expected(release, name):
    return json.loads((release / "expected.json").read_text(encoding="utf-8"))[name]


def example_name(path):
    return path.relative_to(STORED).as_posix()


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))
    return request.param


@pytest.mark.parametrize("model", sorted(STORED.glob("*/models/*")), ids=example_name)
@pytest.mark.usefixtures("untraced")
def test_a_model_gives_its_answers(model):
    stored.assert_reproduced(stored.of_model(model), expected(model.parents[1], f"models/{model.name}"))


@pytest.mark.parametrize("export", sorted(STORED.glob("*/exports/*")), ids=example_name)
def test_an_export_is_served_from_its_litert_model_with_its_answers(export, tmp_path, caplog):
    shutil.unpack_archive(export, tmp_path, filter="data")
    name = export.name.removesuffix(".tar.xz")
    caplog.set_level(logging.INFO, logger="xlnet_ernie")
    with Server(tmp_path, name) as server, Client(f"127.0.0.1:{server.port}", name) as client:
        found = {
            f"{signature} {key}": values.tolist()
            for signature in client.signatures()
            for key, values in client.predict({"text": stored.PROBES}, signature).items()
        }
    assert f"LiteRT in {name.partition('-')[2]}" in caplog.text
    stored.assert_reproduced(found, expected(export.parents[1], f"exports/{name}"))


def test_a_corpus_holds_its_tokens(release):
    stored.assert_reproduced(stored.of_corpus(Path("corpus")), expected(release, "corpus"))


@pytest.mark.parametrize("folder", RUNS, ids=example_name)
@pytest.mark.integration
def test_a_run_loads_exactly_and_finishes(folder, cli, tmp_path, monkeypatch):
    """Where it ends is not promised, since a later release may draw other batches and other dropout."""
    monkeypatch.chdir(shutil.copytree(folder.parent, tmp_path / "copy"))
    command, then = RUNS[folder]["command"], RUNS[folder]["state"]
    with stored.state_after(then["step"]) as loaded:
        summary = json.loads(cli(*command.split()))
    assert f"Resuming at step {then['step']}." in cli.stderr
    assert loaded == then

    if command.startswith("pretrain"):
        assert (summary["resumed_from"], summary["steps"]) == (then["step"], 12)
    else:
        record = json.loads(Path(folder.name, "finetuning.json").read_text(encoding="utf-8"))
        steps = [step for step, _ in record["losses"]]
        assert steps == list(range(1, len(steps) + 1)) and len(steps) > then["step"]
    weights = load_checkpoint(folder.name).backbone
    assert weights and all(np.isfinite(values).all() for values in weights.values())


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
