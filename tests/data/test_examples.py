import csv
import gzip
import json
import random

import pytest

from tests.data.forms import as_csv, as_workbook
from xlnet_ernie.data import decoding
from xlnet_ernie.data.columns import Columns
from xlnet_ernie.data.examples import Example, read_examples
from xlnet_ernie.errors import FileError

ROWS = [
    ('"Great, she said; truly', "pos"),
    ("dull and far too long", "neg"),
    ('a café with a 5" screen"', "pos"),
    ("would not go again, sadly", "neg"),
    ("the best of the year", "pos"),
]


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", columns=None, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_examples(tmp_path / name, columns or Columns(), **options)

    return read


def cells(examples):
    return [tuple(cell for cell in (e.text, e.text_pair, e.label) if cell is not None) for e in examples]


HEADED = [("text", "label"), *ROWS]
RECORDS = [{"id": n, "text": text, "label": label} for n, (text, label) in enumerate(ROWS)]
FORMS = {
    "unquoted tsv": "".join(f"{text}\t{label}\n" for text, label in HEADED),
    "quoted tsv": as_csv(HEADED, delimiter="\t"),
    "no header": as_csv(ROWS),
    "no header, id and label first": as_csv((n, label, text) for n, (text, label) in enumerate(ROWS)),
    "unfamiliar header": as_csv([("Avis", "Humeur"), *ROWS]),
    "default pandas header": as_csv([("", 0, 1), *((n, *row) for n, row in enumerate(ROWS))]),
    "semicolons": as_csv([("Price", "Text", "Label"), *(("1,5", *row) for row in ROWS)], delimiter=";"),
    "declared separator": "sep=|\n" + as_csv(HEADED, delimiter="|"),
    "backslashes": as_csv(HEADED, escapechar="\\", doublequote=False, quoting=csv.QUOTE_ALL),
    "title": "Reviews, as exported\n\n" + as_csv(HEADED),
    "padded title, blank rows": as_csv([("Reviews", ""), ("", ""), *HEADED[:3], (), ("", ""), *HEADED[3:]]),
    "title, no header": "Reviews\n\n" + as_csv(ROWS),
    "empty columns": as_csv(("", *row, "") for row in HEADED),
    "joined files": "\ufeff" + as_csv(HEADED[:3]) + "\ufeff" + as_csv([HEADED[0], *HEADED[3:]]),
    "utf-16": as_csv(HEADED).encode("utf-16"),
    "windows-1252": as_csv(HEADED).encode("cp1252"),
    "gzip": gzip.compress(as_csv(HEADED).encode()),
    "json lines": "\n".join(map(json.dumps, RECORDS)),
    "json lines, commented": "// exported\n" + "\n# next\n".join(map(json.dumps, RECORDS)),
    "fenced": f"```csv\n{as_csv(HEADED)}```\n",
    "padded with NULs": as_csv(HEADED).replace("year", "year\0"),
    "json list": json.dumps(RECORDS, indent=2),
    "json wrapped": json.dumps({"version": 1, "data": RECORDS}),
    "json by id": json.dumps(dict(enumerate(RECORDS))),
    "json rows": json.dumps(HEADED),
    "json split": json.dumps({"columns": HEADED[0], "data": ROWS}),
    "json columns": json.dumps({key: [record[key] for record in RECORDS] for key in RECORDS[0]}),
    "json pandas": json.dumps({key: {r["id"]: r[key] for r in RECORDS} for key in RECORDS[0]}),
    "xlsx": as_workbook([("Reviews",), (), *HEADED]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(read, form):
    assert cells(read(FORMS[form], "data")) == ROWS
    assert cells(read(FORMS[form], known_labels=["neg", "pos"], pair=False)) == ROWS
    assert cells(read(FORMS[form], labelled=False, pair=False)) == [row[:1] for row in ROWS]


@pytest.mark.parametrize("separator", [",", ";", "\t", "unquoted"])
def test_random_tables_come_back_as_written(read, separator):
    rng = random.Random(0)
    pieces = ['"', '"', ",", ";", "|", "'", " ", "word", "酒店", "\\", "\x85", "\u2028"]
    pieces += [] if separator == "unquoted" else ["\n"]
    for _ in range(150):
        texts = ["".join(rng.choices(pieces, k=rng.randint(1, 6))).strip() or "x" for _ in range(5)]
        rows = [(text, rng.choice("01")) for text in [*texts, 'say "hi']]
        table = [row[::order] for order in [rng.choice([1, -1])] for row in [("text", "label"), *rows]]
        written = (
            "\n".join(map("\t".join, table))
            if separator == "unquoted"
            else as_csv(table, delimiter=separator)
        )
        assert cells(read(written)) == rows


def test_stray_quotes_do_not_merge_rows(read):
    assert cells(read('label\ttext\n1\t"so good\n0\tso bad"\n')) == [('"so good', "1"), ('so bad"', "0")]
    assert cells(read('text,label\n"Up" is good,1\n"bad, really",0')) == [
        ('"Up" is good', "1"),
        ("bad, really", "0"),
    ]
    assert cells(read('"label"\t"text"\n"1"\t"a\nb\tc"\n')) == [("a\nb\tc", "1")]


def test_lines_count_blank_rows_and_breaks_in_cells(read):
    examples = read('text,label\n"two\r\nlines",a\n\nlast one,b\nunread,\n', limit=2)
    assert examples == [Example("two\nlines", None, "a", 2), Example("last one", None, "b", 5)]


def test_a_class_named_like_a_column_is_not_a_header(read):
    rows = [("is it far", "question"), ("it is far", "statement"), ("who is it", "question")]
    assert cells(read(as_csv(rows))) == rows


def test_ambiguous_columns_name_the_choice_and_the_flag(read):
    table = as_csv(
        [("headline", "story", "desk", "region")]
        + [(f"big news {n}", f"it was so {n}", n % 2, "NS"[n % 2]) for n in range(6)]
    )
    with pytest.raises(FileError, match=r"'desk' or 'region'. Choose with --label"):
        read(table)
    with pytest.raises(FileError, match=r"'headline' or 'story'. Choose with --text"):
        read(table, columns=Columns(label="desk"))
    with pytest.raises(FileError, match="Did you mean 'story'"):
        read(table, columns=Columns(text="storey"))
    with pytest.raises(FileError, match="from 1 to 4"):
        read(table, columns=Columns(text="5"))
    assert cells(read(table, columns=Columns("Story", "1", "4")))[0] == ("it was so 0", "big news 0", "N")
    assert cells(read(table, pair=True, known_labels=["N", "S"]))[0] == ("big news 0", "it was so 0", "N")


def test_the_file_must_suit_the_model(read):
    with pytest.raises(FileError, match="reads pairs"):
        read(as_csv(HEADED), pair=True)
    with pytest.raises(FileError, match="reads one text"):
        read("premise,hypothesis,label\nit rains,it is wet,yes\n", pair=False)
    with pytest.raises(FileError, match="line 3: the label 'neg' was not seen in training"):
        read(as_csv(HEADED), known_labels=["pos", "bad"])


def test_spellings_of_one_label_are_one_class(read):
    assert [e.label for e in read("text;label\na b;1,0\nc d;1\ne f;0.0")] == ["1", "1", "0"]
    assert [e.label for e in read("text,label\na b,no\u00a0 go\nc d,no go\ne f,no go ")] == ["no go"] * 3
    assert [e.label for e in read("text,label\na b,1.000e+00\nc d,０")] == ["1", "0"]
    assert [e.label for e in read("text,label\na b,ok\nc d,ok\ne f,ｏｋ")] == ["ok"] * 3
    assert read('{"text": "a b", "label": true}', known_labels=["FALSE", "TRUE"])[0].label == "TRUE"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,label\nfine,a\ngood, really,b\n", "line 3: has 3 cells"),
        ("text,label\nfine,a\nunlabelled,\n", "line 3: has no label"),
        ("label\ttext\n1\tbroken\nin two\n0\tfine\n", "line 3: ends before 'text'"),
        ('text,label\nfine,a\n"never, closed,b\nfine,a\n', "line 3: a quoted cell"),
        ('{"text": "a", "label": 1}\n{"label": 0}', "line 2: has no 'text'"),
        ('[{"text": "a", "label": 1}, {"text": "b", "label": null}]', "row 2: has no label"),
        ('[{"text": "a", "label": 1},\n{"text": "b", "label": 0}', "line 2: .*never closed"),
        ('{"text": "a", "label": [[0, 1, "X"]]}', "the task is tag"),
        ('{"train": [{"text": "a"}], "test": [{"text": "b"}]}', "several lists"),
        ("text,label\n" + "".join(f"a b,{n / 8}\n" for n in range(30)), "has scores, not classes"),
        ("text,label\n" + "".join(f"a b,O\x02B-{n}\n" for n in range(30)), "has tags"),
        ('{"train": [["a b", "x"]], "val": [["c d", "y"]]}', "several lists"),
        ("text,label\n", "no rows"),
        ("", "no rows"),
        ("text,label\n很好的酒店,1\n".encode() + b"\xff,0\n", "line 3: has bytes"),
        (b"PK\x03\x04 not a workbook", "zip archive"),
        (bytes(range(256)), "not a text file"),
        ("a," * 2000, "1,000 columns"),
    ],
    ids=range(18),
)
def test_faults_are_named(read, content, message):
    with pytest.raises(FileError, match=message):
        read(content)


def test_a_line_past_the_limit_is_refused(read):
    with pytest.raises(FileError, match="line 2: is longer than the limit"):
        read("text,label\n" + "x" * decoding.MAX_LINE_CHARS + ",a\n")


def test_unlabelled_texts(read):
    lines = ["good, but long", "", '"bad, and short']
    assert [e.text for e in read("\n".join(lines) + "\n\n", "new.txt", labelled=False)] == lines
    assert cells(read('text\ngood, but long\n"bad, short"\n', labelled=False)) == [
        ("good, but long",),
        ("bad, short",),
    ]
    assert cells(read("index\tsentence\n0\tfine\n", "new.txt", labelled=False)) == [("fine",)]
    assert cells(read(as_csv(ROWS), "old.txt", labelled=False, known_labels=["neg", "pos"]))[0] == ROWS[0][:1]
    assert cells(read('["a b", "c d"]', labelled=False)) == [("a b",), ("c d",)]


def test_a_folder_per_class(tmp_path, caplog):
    for name in ("neg/1.txt", "neg/2.txt", "pos/3.txt", "pos/.DS_Store", "unsup/4.txt", "README"):
        (tmp_path / "train" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "train" / name).write_text(f"{name}\n")
    assert cells(read_examples(tmp_path / "train")) == [
        ("neg/1.txt", "neg"),
        ("pos/3.txt", "pos"),
        ("neg/2.txt", "neg"),
    ]
    assert "README" in caplog.text
    assert "unsup" in caplog.text
    with pytest.raises(FileError, match=r"3\.txt: the label 'pos'"):
        read_examples(tmp_path / "train", known_labels=["neg", "good"])
    with pytest.raises(FileError, match="splits, not classes"):
        read_examples(tmp_path)


PUBLIC = {  # rows, classes (none if unlabelled), whether they are pairs
    "en/SST-2/train.tsv": (67_349, 2, False),
    "en/SST-2/dev.tsv": (872, 2, False),
    "en/SST-2/test.tsv": (1821, 0, False),
    "en/MRPC/train.tsv": (3668, 2, True),
    "en/MRPC/dev.tsv": (408, 2, True),
    "en/MRPC/test.tsv": (1725, 0, True),
    "en/STS-B/test.tsv": (1379, 0, True),
    "en/SNLI-sample/train.tsv": (1666, 3, True),
    "en/SNLI-sample/dev.tsv": (200, 3, True),
    "en/SNLI-sample/test.tsv": (400, 3, True),
    "en/aclImdb/train": (1998, 2, False),
    "en/aclImdb/test": (998, 2, False),
    "en/WikiQA/WikiQA-train.txt": (20_360, 2, True),
    "en/WikiQA/WikiQA-dev.txt": (2733, 2, True),
    "en/WikiQA/WikiQA-dev.tsv": (2733, 2, True),
    "en/WikiQA/WikiQA-test.tsv": (6165, 2, True),
    "zh/chnsenticorp/train.tsv": (9600, 2, False),
    "zh/chnsenticorp/dev.tsv": (1200, 2, False),
    "zh/chnsenticorp/test.tsv": (1200, 2, False),
    "zh/qbqtc/dev.json": (20_000, 3, True),
    "zh/qbqtc/test_public.json": (5000, 3, True),
}


@pytest.mark.parametrize("name", PUBLIC)
def test_public_sets_need_no_flags(shared_data, name):
    rows, classes, pair = PUBLIC[name]
    examples = read_examples(shared_data / name, labelled=bool(classes))
    assert len(examples) == rows
    assert len({example.label for example in examples} - {None}) == classes
    assert {example.text_pair is not None for example in examples} == {pair}


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("en/MRPC/dev.tsv", "utf-16"), ("en/SST-2/dev.tsv", "cp1252"), ("zh/chnsenticorp/dev.tsv", "gb18030")],
)
def test_public_sets_resaved_without_a_header(shared_data, read, name, encoding):
    rows = cells(read_examples(shared_data / name))
    for separator in ",;\t":
        assert cells(read(as_csv(rows, delimiter=separator).encode(encoding))) == rows
    assert cells(read(as_workbook(rows))) == rows


@pytest.mark.parametrize(
    "table",
    [
        "| text | label |\n| :--- | ---: |\n| so good | pos |\n| so bad | neg |\n",
        " text    | label\n---------+------\n so good | pos\n so bad  | neg\n(2 rows)\n",
        "+---+---+\n| text | label |\n+---+---+\n| so good | pos |\n| so bad | neg |\n+---+---+\n",
    ],
)
def test_the_rules_of_a_drawn_table_are_not_rows(read, table):
    assert [(e.text, e.label) for e in read(table, "data.txt")] == [("so good", "pos"), ("so bad", "neg")]


@pytest.mark.parametrize(
    ("content", "label", "message"),
    [
        ("pos a joy to watch\nneg dull and long\n" * 12, None, "no column of labels.*Put a tab.*--label 1"),
        ("pos\nneg\n", "1", "no column of text"),
        (b"PAR1\x15\x04", None, "Parquet.*cut short"),
        ("{'text': 'so good', 'label': 'pos'}\n" * 30, None, "Python dictionaries"),
        ("version https://git-lfs.github.com/spec/v1\nsize 12\n", None, "git lfs pull"),
    ],
)
def test_what_only_resembles_a_table_is_refused(read, content, label, message):
    with pytest.raises(FileError, match=message):
        read(content, "data.txt", Columns(label=label))


def test_an_empty_text_keeps_its_place_in_a_single_column(read):
    examples = read('text\ngood film\n""\n"a\n""\nb"\nbad film\n', labelled=False)
    assert [example.text for example in examples] == ["good film", "", 'a\n"\nb', "bad film"]


@pytest.mark.parametrize("encoding", ["big5", "gbk"])
def test_traditional_chinese_is_read_in_either_legacy_encoding(read, encoding):
    texts = ["這部電影非常好看", "這家飯店的服務很差，不會再來"]
    examples = read(f"text,label\n{texts[0]},pos\n{texts[1]},neg\n".encode(encoding))
    assert [example.text for example in examples] == texts
