"""Parquet and Arrow, as `datasets` and pandas write them, read like the same rows in JSON Lines."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from xlnet_ernie.data.columns import Columns
from xlnet_ernie.data.corpora.formats import read_documents
from xlnet_ernie.data.corpora.sources import find_files
from xlnet_ernie.data.corpora.texts import read_texts
from xlnet_ernie.data.readers import READERS
from xlnet_ernie.errors import FileError

NAMES = {"_type": "ClassLabel", "names": ["差", "good"]}
ROWS = [{"text": f"第 {at} one\nof the reviews", "label": at % 2} for at in range(700)]
NAMED = [(row["text"], NAMES["names"][row["label"]]) for row in ROWS]


def write(path, rows, features=None, kind="parquet", **columns):
    table = pa.Table.from_pylist(rows)
    for name, values in columns.items():
        table = table.append_column(name, values)
    if features:
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    path.parent.mkdir(parents=True, exist_ok=True)
    if kind == "parquet":
        pq.write_table(table, path, row_group_size=300)
    else:
        with getattr(pa.ipc, f"new_{kind}")(path, table.schema) as writer:
            writer.write_table(table, max_chunksize=300)
    return path


def classified(path, **options):
    return [(x.text, x.label) for x in READERS["classify"](path, Columns(**options)).rows]


@pytest.mark.parametrize("kind", ["parquet", "file", "stream"])
def test_classes_have_their_names_and_a_damaged_file_is_named(kind, tmp_path):
    others = {
        "at": pa.array(range(700), pa.timestamp("ns")),
        "image": pa.array([{"bytes": b"\xff", "path": "a"}] * 700),
        "__index_level_0__": pa.array(range(700)),
    }
    path = write(tmp_path / "data", ROWS, {"label": NAMES}, kind, **others)
    assert classified(path) == NAMED
    path.write_bytes(path.read_bytes()[:-2_000])
    with pytest.raises(FileError, match="cut short"):
        classified(path)


def test_a_row_without_a_label_is_never_the_last_class(tmp_path):
    path = write(tmp_path / "a.parquet", [*ROWS, {"text": "not yet read", "label": -1}], {"label": NAMES})
    with pytest.raises(FileError, match=r"row 701.*--blank-labels"):
        classified(path)
    assert classified(path, blank_labels="skip") == NAMED


@pytest.mark.parametrize("wrap", [lambda x: [x], lambda x: {"_type": "List", "feature": x}])
def test_tags_have_their_names(wrap, tmp_path):
    tags = {"ner_tags": wrap({"_type": "ClassLabel", "names": ["O", "B-LOC", "I-LOC"]})}
    row = {"tokens": ["in", "New", "York"], "ner_tags": [0, 1, 2]}
    (lines := tmp_path / "a.jsonl").write_text(json.dumps(row | {"ner_tags": ["O", "B-LOC", "I-LOC"]}))
    found, expected = (READERS["tag"](x, Columns()).rows for x in (write(tmp_path / "a", [row], tags), lines))
    assert found == expected and found[0].entities


def test_questions_read_as_in_json(tmp_path):
    row = {
        "context": "the river runs",
        "question": "What?",
        "answers": {"text": ["river"], "answer_start": [4]},
    }
    (lines := tmp_path / "a.jsonl").write_text(json.dumps(row))
    found, expected = (READERS["qa"](x, Columns()).rows for x in (write(tmp_path / "a", [row]), lines))
    assert found == expected and found[0].answers


def test_a_folder_gives_all_of_one_splits_shards(tmp_path, caplog):
    for at, rows in enumerate((ROWS[:400], ROWS[400:])):
        shard = write(tmp_path / f"train/data-0000{at}-of-00002.arrow", rows, {"label": NAMES}, "stream")
    write(tmp_path / "train/cache-1f.arrow", ROWS[:9], kind="stream")
    (tmp_path / "train/state.json").write_text('{"_data_files": []}')
    assert classified(tmp_path / "train") == NAMED
    assert list(read_texts([tmp_path / "train"])) == [row["text"] for row in ROWS]
    assert classified(shard) == NAMED[400:] and "one of 2 shards" in caplog.text
    write(tmp_path / "test/data-00000-of-00001.arrow", ROWS[:9], kind="stream")
    with pytest.raises(FileError, match="several splits"):
        classified(tmp_path)


@pytest.mark.parametrize("kind", ["parquet", "file", "stream"])
def test_a_corpus_has_titles_and_spans_and_counts_its_bytes(kind, tmp_path):
    rows = [x | {"title": f"No. {at}", "entities": [{"start": 0, "end": 1}]} for at, x in enumerate(ROWS)]
    (lines := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    path, amounts = write(tmp_path / "wiki/part", rows, kind=kind), []
    assert find_files([path.parent]) == [path]
    assert list(read_documents(path, amounts.append)) == list(read_documents(lines))
    assert sum(amounts) == path.stat().st_size and min(amounts) >= 0 and max(amounts) < sum(amounts)


def test_a_column_of_another_name_is_found_though_an_inner_record_comes_late(tmp_path):
    rows = [
        {"about": {"a": 1, "b": 2} if at > 2_500 else None, "review": f"review {at} of many"}
        for at in range(4_100)
    ]
    path = write(tmp_path / "a.parquet", rows)
    assert list(read_texts([path])) == [row["review"] for row in rows]


def test_a_stray_file_does_not_hide_a_folder_per_class(tmp_path):
    write(tmp_path / "good/old.parquet", ROWS)
    (tmp_path / "bad").mkdir()
    for label in ("good", "bad"):
        (tmp_path / label / "1.txt").write_text(f"a {label} film")
    assert classified(tmp_path) == [("a bad film", "bad"), ("a good film", "good")]


def test_the_splits_of_a_hub_data_set_are_never_read_together(tmp_path):
    for split in ("train", "test"):
        write(tmp_path / f"data/{split}-00000-of-00001.parquet", ROWS)
    with pytest.raises(FileError, match=r"several splits.*data/train-00000"):
        classified(tmp_path)
