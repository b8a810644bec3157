"""Which rows a table has, and their numbers: headers, blank cells, quotation marks and sheets."""

import io
import json
import tracemalloc

import openpyxl
import pytest

from tests.data.forms import as_csv, as_json_lines, as_workbook
from xlnet_ernie.data.columns import Columns
from xlnet_ernie.data.readers import reader_of
from xlnet_ernie.data.tables import formats
from xlnet_ernie.data.tables.formats import read_table
from xlnet_ernie.data.tables.table import Table, row_of
from xlnet_ernie.errors import FileError, UserError

ANSWERS = ["", "two\nlines", "", "", "Comment", "fine, really"]
WRITERS = {
    "a.csv": as_csv,
    "blank.csv": lambda rows: as_csv(row if any(row) else () for row in rows),
    "padded.csv": lambda rows: as_csv([*row, ""] for row in rows),
    "a.xlsx": as_workbook,
}


def texts(path, **columns):
    return [(x.row, x.text) for x in reader_of("classify")(path, Columns(**columns), labelled=False).rows]


@pytest.mark.parametrize("name", WRITERS)
def test_every_cell_of_one_column_is_a_row(save, name):
    path = save(WRITERS[name]([[text] for text in ["Comment", *ANSWERS]]), name)
    assert texts(path) == list(enumerate(ANSWERS, 2))


def test_an_empty_last_cell_is_a_row(save):
    assert texts(save('text\n"a\nb"\n\n""\n\n', "a.csv")) == [(2, "a\nb"), (3, ""), (4, "")]


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("top", ["Q3. What did you think?", "Feedback", "Loved it.", "2024"])
def test_a_first_row_that_could_be_either_is_asked_about(save, name, top):
    path = save(WRITERS[name]([[text] for text in [top, *ANSWERS]]), name)
    with pytest.raises(FileError, match=r"line 1: .*--header 1 .*--header none"):
        texts(path)
    assert texts(path, header="none") == list(enumerate([top, *ANSWERS], 1))
    assert texts(path, header="1") == list(enumerate(ANSWERS, 2))
    if not top.isdecimal():
        assert texts(path, text=top) == list(enumerate(ANSWERS, 2))


@pytest.mark.parametrize("top", [("What did you think of it?", "Overall verdict"), ("酒店还可以吧", "中评")])
def test_a_class_seen_once_does_not_make_a_header(save, top):
    path = save(as_csv([top, *((f"很好的酒店{n}", "好差"[n % 2]) for n in range(20))]), "a.csv")
    with pytest.raises(FileError, match="--header"):
        read_table(path)
    assert len(read_table(path, Columns(header="none")).rows) == 21


def test_a_first_row_of_data_is_never_dropped(save):
    rest = "".join(f"it is {n},{n % 2}\n" for n in range(9))
    assert len(read_table(save("Quality,pos\n" + rest.replace(",1", ",pos"), "a.csv")).rows) == 10
    with pytest.raises(FileError, match="--header none"):
        read_table(save("it is unrated,N/A\n" + rest, "a.csv"))


def test_an_unfamiliar_header_beside_dates_or_an_index_is_never_a_row(save):
    path = save("Sent,Q3. What did you think?\n2024-01-02 10:00,it was fine\n1/3/24,not so good\n", "a.csv")
    assert texts(path) == [(2, "it was fine"), (3, "not so good")]
    with pytest.raises(FileError, match="--header 1"):
        texts(save(",Q3. What did you think?\n0,it was fine\n1,not so good\n", "a.csv"))


def test_rows_above_a_header_are_not_titles(save):
    path = save("so good,pos\ntext,label\nso bad,neg\nvery fine,pos\n", "a.csv")
    with pytest.raises(FileError, match=r"line 1: looks like data.*--header 2"):
        read_table(path)
    assert len(read_table(path, Columns(header="2")).rows) == 2


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("text\na\n", {"header": "yes"}, "takes the number of a row or none"),
        ("text\na\n", {"header": "9"}, "nothing in row 9"),
        ('{"text": "a"}', {"header": "1"}, "--header does not apply"),
        ("text\na\n", {"sheet": "1"}, "--sheet does not apply"),
    ],
)
def test_a_flag_that_cannot_be_followed_is_an_error(save, content, options, message):
    with pytest.raises(UserError, match=message):
        read_table(save(content, "a.csv"), Columns(**options))


RECORDS = [{"text": "a b"}, {"text": "c d"}]


@pytest.mark.parametrize(
    ("name", "content", "numbers"),
    [
        ("a.csv", 'Export\n\nid,text\n1,"a\n\nb"\n,\n2,c d\n', [4, 6]),
        ("a.csv", "sep=;\nid;text\n1;a b\n2;c d\n", [2, 3]),
        ("a.xlsx", as_workbook([(), ("id", "text"), (1, "a\nb"), (), (2, "c d")]), [3, 5]),
        ("a.jsonl", as_json_lines(RECORDS).replace("\n", "\n\n"), [1, 3]),
        ("a.json", json.dumps(RECORDS, indent=1), [1, 2]),
        ("a.json", json.dumps({"data": RECORDS}, indent=1), [1, 2]),
        ("a.txt", "Quality, price\n\nall of it\nwas good\n", [1, 2, 3, 4]),
    ],
    ids=range(7),
)
def test_rows_are_numbered_as_their_program_shows_them(save, name, content, numbers):
    assert [number for number, _ in texts(save(content, name))] == numbers


@pytest.mark.parametrize(
    "content",
    [
        'text,label\n"best lamp,pos\nbroke in a day,neg\nthe screen is 15",pos\nworks well,pos\nnever,neg\n',
        'text;label\n"best lamp, truly;pos\nthe screen is 15";neg\n"so; so";pos\n',
        'label,text\n1,"so good\n0,so bad"\n',
        'id,text\na1,"so good\na2,so bad\na3,it is 15"\na4,fine\n',
        'text,label\n"my card is late,card_arrival\nit is 15",top_up\nhello there,other\n',
        'text,label\n"best lamp,a\nbroke,b\nit is 15",c\n',
    ],
)
def test_rows_between_stray_quotes_are_not_swallowed(save, content):
    with pytest.raises(FileError, match=r"line 2: a quotation mark opens a cell that runs to line [34]"):
        read_table(save(content, "a.csv"))


@pytest.mark.parametrize(
    "text", ["Dear Sir, hello\nit broke", "很好,不错\n下次再来", "a, b\nc, d\ne", 'a,neg\n"b"']
)
def test_a_cell_may_have_several_lines(save, text):
    table = read_table(save(as_csv([("text", "label"), (text, "pos"), ("bad", "neg")]), "a.csv"))
    assert [row.cell(0) for row in table.rows] == [text, "bad"]


def test_a_text_keeps_the_space_that_offsets_count(save):
    rows = [("id", "text"), (1, "  Oslo"), (2, " Lyon, too"), (3, "Rome")]
    for content in (as_csv(rows), as_csv(rows, delimiter="\t"), as_workbook(rows)):
        table = read_table(save(content))
        assert [table.verbatim(row, 1) for row in table.rows] == ["  Oslo", " Lyon, too", "Rome"]
    table = read_table(save("id, text\n1, Oslo\n"))
    assert table.verbatim(table.rows[0], 1) == "Oslo"


def workbook(*sheets):
    book = openpyxl.Workbook()
    book.active.title = "empty"
    for name in sheets:
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "secret" else "visible"
        for row in (["text"], [f"in {name}"]):
            sheet.append(row)
    book.save(data := io.BytesIO())
    return data.getvalue()


def test_a_sheet_is_chosen_by_the_user_unless_it_is_alone(save):
    assert texts(save(workbook("secret", "new"))) == [(2, "in new")]
    with pytest.raises(FileError, match=r"--sheet: 'secret' \(hidden\)"):
        texts(save(workbook("secret")))
    path = save(workbook("secret", "new", "old"))
    for sheet, name in {"NEW": "new", "3": "old", "secret": "secret"}.items():
        assert texts(path, sheet=sheet) == [(2, f"in {name}")]
    for sheet, problem in {
        None: "several sheets",
        "empty": "nothing in the sheet",
        "4": "no sheet '4'",
    }.items():
        with pytest.raises(FileError, match=f"{problem}.*--sheet: .*'new' or 'old'"):
            texts(path, sheet=sheet)


def test_a_new_format_is_one_function_and_one_line(save, monkeypatch):
    def read_arrows(file, hints):
        if " => " not in file.head:
            return None
        return Table(file.path, "arrows", [row_of(n, x.split("=>")) for n, x in enumerate(file.lines(), 1)])

    monkeypatch.setattr(formats, "TEXT_FORMATS", [*formats.TEXT_FORMATS, read_arrows])
    found = reader_of("classify")(save("text => label\nso good => pos\nso bad => neg\n"))
    assert [(row.text, row.label) for row in found.rows] == [("so good", "pos"), ("so bad", "neg")]


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_short_rows_take_a_few_hundred_bytes_each_at_the_peak(save, form):
    count = 12_000
    rows = [(f"a short text, with space after it, number {n} ", ("pos", "neg")[n % 2]) for n in range(count)]
    lines = (json.dumps({"text": text, "label": label}) + "\n" for text, label in rows)
    path = save(as_csv([("text", "label"), *rows]) if form == "csv" else "".join(lines))
    tracemalloc.start()
    found = reader_of("classify")(path).rows
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [(row.text, row.label) for row in found] == [(text.strip(), label) for text, label in rows]
    assert len({id(row.label) for row in found}) == 2
    assert peak < 520 * count
