"""Beam's local runner in this process: what is retried or set aside, and what is refused."""

import bz2
import json
import sys
from pathlib import Path

import pytest

from tests.beam.samples import MODEL, answers, texts_file, write_corpus
from tests.storage.conftest import another_process, bucket
from xlnet_ernie.beam import pipeline, predicting, preparing
from xlnet_ernie.corpus import prepare, survey
from xlnet_ernie.corpus.prepared import SET_ASIDE
from xlnet_ernie.errors import UserError
from xlnet_ernie.runtime.encoder import TextEncoder

__all__ = ["bucket"]


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(prepare, "BYTES_TOGETHER", 1)
    monkeypatch.setattr(survey, "PART_CHARACTERS", 2000)
    monkeypatch.setattr(predicting, "ROWS_PER_SHARD", 4)


@pytest.fixture
def twice(monkeypatch):
    """Every element is worked on again, as after a worker was lost."""
    run = pipeline.Pipeline.run

    def repeated(self, title, stage, items, spool):
        results = list(run(self, title, stage, [*items, *items], spool))
        return iter(results[len(items) :])

    monkeypatch.setattr(pipeline.Pipeline, "run", repeated)


def fingerprint(cli, *arguments):
    return json.loads(cli("prepare", *arguments, "--tokenizer", MODEL, "--max-unknown", 1, "--json"))[
        "fingerprint"
    ]


def test_the_corpus_is_the_local_one_despite_retries_and_bad_records(cli, tmp_path, twice):
    folder, lexicon = write_corpus(tmp_path / "text"), tmp_path / "names.txt"
    lexicon.write_text("the\n")
    local = fingerprint(cli, folder, "--lexicon", lexicon, "--out", tmp_path / "local")
    lines = (folder / "1.jsonl").read_text().splitlines()
    lines[3:3] = ['{"text": "cut sh', '{"text": 7}', '{"text": "a", "spans": [[0, 9]]}']
    (folder / "1.jsonl").write_text("\n".join(lines))
    (folder / "wiki_00.bz2").write_bytes(bz2.compress(b"<doc>\nLost text.\n</doc>\n")[:-9])
    assert "1.jsonl, line 4" in cli(
        "prepare", folder, "--tokenizer", MODEL, "--out", tmp_path / "no", status=2
    )

    assert fingerprint(cli, folder, "--lexicon", lexicon, "--out", tmp_path / "beam", "--beam", "") == local
    assert "Set aside: 4" in cli.stderr
    records = json.loads((tmp_path / "beam" / SET_ASIDE).read_text())["records"]
    assert [(Path(x["file"]).name, x["line"]) for x in records[:3]] == [("1.jsonl", n) for n in (4, 5, 6)]
    words = ("not valid JSON", "must be a string", "not within", "The rest of the file was not read")
    assert all(part in record["reason"] for part, record in zip(words, records, strict=True))
    names = [{path.name for path in (tmp_path / name).iterdir()} for name in ("beam", "local")]
    assert names[0] == names[1] | {SET_ASIDE}


def test_text_and_result_may_lie_in_a_store(cli, tmp_path, bucket):
    folder = write_corpus(tmp_path / "text")
    bucket.put(str(folder), "bucket/text", recursive=True)
    remote = fingerprint(cli, "memory://bucket/text", "--out", "memory://bucket/out", "--beam", "")
    another_process()
    assert remote == fingerprint(cli, folder, "--out", tmp_path / "local")
    files = [x.relative_to(tmp_path / "local") for x in (tmp_path / "local").rglob("*") if x.is_file()]
    assert set(bucket.find("bucket/out")) == {f"/bucket/out/{name}" for name in files}


def test_answers_are_the_local_ones_once_each(cli, tmp_path, twice, monkeypatch):
    file = texts_file(tmp_path)
    local = [json.loads(line) for line in cli("predict", MODEL, file, "--keep", "id").splitlines()]
    refused = json.loads(file.read_text().splitlines()[5])["text"]
    file.write_text(file.read_text() + '{"text": "cut sh\n[1]\n')
    answer = TextEncoder.answer

    def picky(self, signature, **inputs):
        if refused in inputs["text"]:
            raise UserError("not this one")
        return answer(self, signature, **inputs)

    monkeypatch.setattr(TextEncoder, "answer", picky)
    command = ("predict", MODEL, file, "--keep", "id", "--beam", "", "--out", tmp_path / "out/a")
    summary = json.loads(Path(cli(*command).strip()).read_text())
    assert [x["line"] for x in summary["set_aside"]] == [11, 12, 6] and summary["rows"] == 9
    assert summary["set_aside"][2]["reason"] == "not this one"
    assert sorted(x.name for x in (tmp_path / "out").iterdir()) == [*summary["shards"], "a-summary.json"]
    found = answers(tmp_path / "out")
    for ours, theirs in zip(found, local[:5] + local[6:], strict=True):
        assert ours.pop("probabilities") == pytest.approx(theirs["probabilities"], abs=1e-5)
        assert all(ours[name] == theirs[name] for name in ("row", "id", "label"))
    assert "a-00000-of-00003.jsonl: is an earlier result" in cli(*command, status=2)


def test_a_failure_on_a_worker_is_told_and_leaves_nothing(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(preparing, "encode_batch", lambda *_: 1 / 0)
    command = ("prepare", write_corpus(tmp_path / "text"), "--tokenizer", MODEL, "--out", tmp_path / "out")
    assert "division by zero" in cli(*command, "--beam", "", status=2)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--beam", ""], "needs FILE and --out"),
        (["--out", "a"], "needs FILE and --out"),
        (["--beam", "--runner=Nothing", "--out", "a"], "Nothing"),
        (["--beam", "", "--out", "a/"], "such as a/answers"),
    ],
)
def test_mistakes(cli, tmp_path, flags, words):
    assert words in cli("predict", MODEL, texts_file(tmp_path), *flags, status=2)


def test_without_beam_the_extra_is_named(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "apache_beam", None)
    for module in (pipeline, preparing):
        monkeypatch.delitem(sys.modules, module.__name__)
    assert "'xlnet-ernie[beam]'" in cli("prepare", tmp_path, "--out", tmp_path / "o", "--beam", "", status=2)
