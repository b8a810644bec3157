import csv
import json
import textwrap
import tracemalloc
from collections import Counter

import pytest

from xlnet_ernie.data.corpora import cells, pool
from xlnet_ernie.data.corpora.pool import MAX_TEXT_CHARS, sample_texts
from xlnet_ernie.data.corpora.texts import read_texts
from xlnet_ernie.errors import FileError, UserError

PROSE = (
    "The river rises in the hills to the north of the town and runs south through farmland for some "
    "forty miles, gathering a dozen streams on its way. Barges once carried grain down it to the coast."
)
AWKWARD = ["plain words {}", 'a "quoted" word, {}', 'two\nlines of "{}', "第{}条，很好"]


@pytest.fixture
def write(tmp_path):
    def write(lines, name="pool.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
        return [str(tmp_path / name)]

    return write


def numbered(count):
    return [f"where is card {n}" for n in range(count)]


@pytest.mark.parametrize(
    "lines",
    [
        ["hi", "my new card has still not arrived, though I ordered it weeks ago", "thanks"],
        ["lost card", "", "top up failed", "", "wrong fee"],
        [f"It failed. I tried to pay with card {n} at the shop and it was refused" for n in range(30)],
        [f"震惊！第{n}家银行宣布调整存款利率，储户的钱以后该往哪里放才好" for n in range(30)],
        ["this is **urgent** now", "see [my receipt](files/1.png)", "- and the fee"],
    ],
    ids=["short first", "spaced", "even English", "even Chinese", "markup"],
)
def test_a_plain_file_gives_exactly_its_lines(write, lines):
    assert list(read_texts(write(lines))) == list(filter(None, lines))


def test_wrapped_paragraphs_are_one_text_each(write):
    assert list(read_texts(write([textwrap.fill(PROSE, 72), ""] * 3))) == [PROSE] * 3


def test_a_record_or_a_cell_is_one_text(write):
    records = [
        {"title": "One", "text": "One\n\ntwo", "entities": {"urls": []}},
        {"text": None},
        {"text": "3"},
    ]
    assert list(read_texts(write(map(json.dumps, records), "a.jsonl"))) == ["One\n\ntwo", "3"]
    table = write(["id,note,reply", '1,"a b\nc d",e f', "2,,g h"], "a.csv")
    assert list(read_texts(table, "note")) == ["a b\nc d"]


def test_short_documents_are_a_text_each_and_shards_are_not(write, tmp_path):
    for n in range(4):
        write([f"Order {n}", "", "It came late.", "I want a refund."], f"mail/{n}.txt")
        write(numbered(9), f"shards/{n}.txt")
    mail = [f"Order {n}\nIt came late.\nI want a refund." for n in range(4)]
    assert list(read_texts([str(tmp_path / "mail")])) == mail
    assert list(read_texts([str(tmp_path / "shards")])) == numbered(9) * 4


def test_repeats_and_labelled_texts_are_left_out_and_counted(write):
    source = write(["Lost card?", "lost  card", "ＦＥＥ", "fee!", "top up", "Lost card?"])
    found = sample_texts(source, 10, without=["Fee"])
    assert (sorted(found.texts), *found[1:]) == (["Lost card?", "top up"], 6, 2, 2)
    assert sample_texts(source, 10, without=["fee", "top up", "lost card"]).texts == []


def test_the_sample_follows_from_the_seed_alone(write):
    texts = sample_texts(write(numbered(100)), 3).texts
    assert texts == ["where is card 63", "where is card 69", "where is card 32"]
    assert sample_texts(write(numbered(100)[::-1]), 50).texts[:3] == texts
    assert sample_texts(write(numbered(100)), 3, seed=1).texts != texts


def test_a_much_repeated_text_is_no_likelier_than_another(write, monkeypatch):
    monkeypatch.setattr(pool, "REMEMBERED", 2)
    source = write(numbered(10) + numbered(10)[-1:] * 30)
    samples = [sample_texts(source, 5, seed=seed).texts for seed in range(100)]
    assert all(len(set(texts)) == 5 for texts in samples)
    counts = Counter(text for texts in samples for text in texts)
    assert all(30 < counts[text] < 70 for text in numbered(10))


def test_a_long_text_is_cut_and_still_known(write):
    source = write([PROSE * 100, "short"])
    assert (PROSE * 100)[:MAX_TEXT_CHARS] in sample_texts(source, 2).texts
    assert sample_texts(source, 2, without=[PROSE * 100]).texts == ["short"]


@pytest.mark.parametrize(
    ("lines", "name"), [([" "], "a.txt"), (['{"text": ""}'], "a.jsonl"), (["text"], "a.csv")]
)
def test_no_text_is_an_error(write, lines, name):
    with pytest.raises(UserError, match=rf"{name}: (holds no text|has no rows)"):
        sample_texts(write(lines, name), 5)


def test_another_column_does_not_stand_in_for_a_blank_one_of_texts(write):
    with pytest.raises(FileError, match="holds no text in 'text'"):
        sample_texts(write(["id,text,channel", "1,,web", "2,,app"], "a.csv"), 5)


def write_table(path, texts, header=True):
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps({"id": n, "sentence": text}) + "\n" for n, text in enumerate(texts))
        else:
            writer = csv.writer(file, delimiter="\t" if path.suffix == ".tsv" else ",")
            writer.writerows([("id", "sentence")] * header + list(enumerate(texts)))
    return [str(path)]


@pytest.mark.parametrize(("name", "header"), [("a.csv", True), ("a.tsv", False), ("a.jsonl", True)])
def test_a_table_in_pieces_gives_every_cell_once(tmp_path, monkeypatch, name, header):
    monkeypatch.setattr(cells, "PIECE_CHARS", 1500)
    texts = [AWKWARD[n % 4].format(n) for n in range(900)]
    assert list(read_texts(write_table(tmp_path / name, texts, header))) == texts


@pytest.mark.parametrize(("row", "problem"), [("1,a,b", "has 3 cells"), ("1", "ends before 'sentence'")])
def test_a_fault_in_a_later_piece_has_its_own_line(write, monkeypatch, row, problem):
    monkeypatch.setattr(cells, "PIECE_CHARS", 1500)
    source = write(["id,sentence", *(f"{n},{text}" for n, text in enumerate(numbered(700))), row], "a.csv")
    with pytest.raises(FileError, match=f"line 702: {problem}"):
        sample_texts(source, 5)


def test_memory_does_not_grow_with_the_table(tmp_path, monkeypatch):
    monkeypatch.setattr(cells, "PIECE_CHARS", 20_000)
    monkeypatch.setattr("xlnet_ernie.data.decoding.CHUNK_BYTES", 20_000)
    monkeypatch.setattr(cells, "SAMPLE_LINES", 10)
    source = write_table(tmp_path / "a.csv", (f"{n} {PROSE * 10}" for n in range(1000)))
    tracemalloc.start()
    found = sample_texts(source, 10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.read == 1000
    assert peak < (tmp_path / "a.csv").stat().st_size / 2
