import json
from dataclasses import asdict
from io import BytesIO

import pytest

from tests.data.forms import as_json_lines
from xlnet_ernie.data.kept import KEPT, Keeping
from xlnet_ernie.data.lines import read_input_lines
from xlnet_ernie.data.readers import READERS
from xlnet_ernie.data.tables.table import SAMPLE_ROWS
from xlnet_ernie.errors import UserError

VALUES = ["007", 2**70, -0.25, True, None, [1, "二"], " a ", "True", ""]


@pytest.fixture
def kept(tmp_path):
    def read(task, content, *keep, name="data.csv"):
        (path := tmp_path / name).write_text(content, encoding="utf-8")
        columns = Keeping(keep=keep)
        rows = list(map(asdict, READERS[task](path, columns, labelled=False).rows))
        return [row[KEPT] for row in columns.beside(rows, path)]

    return read


def test_cells_are_verbatim_in_a_table_of_any_length(kept):
    ids = [f"{number:025} " for number in range(SAMPLE_ROWS + 5)]
    content = "id,text\n" + "".join(f'{each},"two\nlines"\n\n' for each in ids)
    assert kept("classify", content, "ID", "1") == [{"id": each} for each in ids]


def test_columns_without_a_name_of_their_own_get_one(kept):
    assert kept("regress", "a,text,a,\n1,a film,2,3\n", "1", "3", "4") == [
        {"a": "1", "a_3": "2", "column_4": "3"}
    ]


def test_json_values_keep_their_types_in_a_file_and_on_standard_input(kept):
    lines = as_json_lines([*({"text": "a film", "meta": {"id": x}} for x in VALUES), {"text": "b"}])
    piped = [row[KEPT] for row in read_input_lines(BytesIO(lines.encode()), ["text"], keep=["meta.id"])]
    for found in (piped, kept("classify", lines, "meta.id", name="data.jsonl")):
        assert json.dumps(found) == json.dumps([{"meta.id": value} for value in [*VALUES, None]])


@pytest.mark.parametrize(
    ("task", "records", "ids"),
    [
        ("rank", [{"id": n, "query": "a b", "passages": p} for n, p in enumerate([["c", "d"], []])], [0, 0]),
        ("qa", [{"context": "a b", "qas": [{"id": n + x, "question": "c"} for x in "12"]} for n in "ab"],
         ["a1", "a2", "b1", "b2"]),
        ("choice", [{"id": n, "questions": [{"question": "c", "choices": ["d", "e"]}] * n} for n in (1, 2)],
         [1, 2, 2]),
    ],
)  # fmt: skip
def test_a_record_that_makes_several_rows_gives_each_its_cells(kept, task, records, ids):
    assert kept(task, as_json_lines(records), "id", name="data.jsonl") == [{"id": each} for each in ids]


def test_a_sentence_has_the_cells_of_its_first_token(kept):
    content = "sentence_id,token\ns1,the\ns1,river\ns2,a\ns2,stone\n"
    assert kept("tag", content, "sentence_id") == [{"sentence_id": "s1"}, {"sentence_id": "s2"}]


def test_what_cannot_be_kept_is_named(kept, tmp_path):
    with pytest.raises(UserError, match=r"no column 'tikcet' for --keep\. Did you mean 'ticket'"):
        kept("classify", "ticket,text\n1,a film\n", "tikcet")
    with pytest.raises(UserError, match="line 2: has no key 'id' for --keep"):
        list(read_input_lines(BytesIO(b"\na film\n"), ["text"], keep=["id"]))
    with pytest.raises(UserError, match="not those of a table"):
        list(Keeping(keep=("id",)).beside([{"text": "from a reader of one's own"}], tmp_path))
