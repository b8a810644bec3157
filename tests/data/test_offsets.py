import re

import pytest

from tests.data.forms import as_csv, as_json_lines
from xlnet_ernie.data.columns import Columns
from xlnet_ernie.data.questions import open_questions
from xlnet_ernie.data.reading import announcing
from xlnet_ernie.data.tagged import open_tagged
from xlnet_ernie.errors import FileError, UserError

read_tagged = announcing(open_tagged)

ENGLISH = [
    "Hi,\r\nJosé 😀 met us in <Oslo> today",
    "Né\r\n\r\n😋😋 we left <Lyon> at six",
    "See <Porto> soon",
]
CHINESE = ["😀我们在<杭州>开了新店", "好吃😋😋\r\n下次去<成都>再吃一次", "火车开往<哈尔滨>方向。"]
COUNTS = {
    "characters": len,
    "utf-16": lambda text: len(text.encode("utf-16-le")) // 2,
    "utf-8": lambda text: len(text.encode()),
    "lf": lambda text: len(text.replace("\r\n", "\n")),
}
WAYS = [*COUNTS, "inclusive", "from-1", "inclusive,from-1", "utf-16,inclusive"]


def spans(marked, way):
    """Each text, with the start, end and words of its marked part."""
    count, shift = COUNTS.get(way.split(",")[0], len), "from-1" in way
    for before, words, after in (re.split("[<>]", text) for text in marked):
        end = count(before + words) + shift - ("inclusive" in way)
        yield before + words + after, count(before) + shift, end, words


def bare(marked, way):
    return as_json_lines({"text": text, "label": [[a, b, "LOC"]]} for text, a, b, _ in spans(marked, way))


def names(marked):
    return [words for *_, words in spans(marked, "characters")]


def read(path, offsets=None):
    return [
        row.text[e.start : e.end] for row in read_tagged(path, Columns(offsets=offsets)) for e in row.entities
    ]


@pytest.mark.parametrize("way", WAYS)
def test_whole_words_prove_how_english_offsets_count(save, way):
    assert read(save(bare(ENGLISH, way))) == names(ENGLISH)


@pytest.mark.parametrize("way", WAYS)
def test_chinese_offsets_are_read_rightly_or_the_flag_is_named(save, way):
    path = save(bare(CHINESE, way))
    assert read(path, way) == names(CHINESE)
    if way in ("characters", "utf-8"):  # as characters, bytes would lie outside the texts
        assert read(path) == names(CHINESE)
    else:
        with pytest.raises(FileError, match=rf"line \d: .*--offsets {way} for"):
            read(path)


@pytest.mark.parametrize("way", WAYS)
def test_quoted_words_settle_it_even_where_they_recur(save, way):
    marked = ["😀😀\r\n\r\n哈哈<哈>哈哈", *CHINESE]
    rows = list(spans(marked, way))
    expected = [start for _, start, *_ in spans(marked, "characters")]
    path = save(
        [{"text": t, "spans": [{"start": a, "end": b, "label": "X", "text": w}]} for t, a, b, w in rows]
    )
    assert [row.entities[0].start for row in read_tagged(path)] == expected
    path = save([{"question": "哪里？", "context": t, "answer": w, "answer_start": a} for t, a, _, w in rows])
    found = open_questions(path, Columns())
    assert ([row.answers[0].start for row in found.rows], found.notes["offsets_repaired"]) == (expected, 0)


def test_two_readings_that_fit_alike_are_both_offered(save):
    path = save(bare(["😀<他>和我"], "utf-16"))
    with pytest.raises(FileError, match=r"--offsets utf-16 for '他' .*--offsets characters for '和'"):
        read(path)
    assert read(path, "characters") == ["和"]


def test_a_table_s_offsets_count_its_leading_spaces_and_windows_line_ends(save):
    marked = ["  Hi,\r\nwe met in <Oslo> today", "Hi,\r\n\r\nwe left <Lyon> at six"]
    rows = [(text, [[a, b, "LOC"]]) for text, a, b, _ in spans(marked, "characters")]
    assert read(save(as_csv([("text", "entities"), *rows]))) == names(marked)


def test_offsets_that_fit_no_convention_are_read_only_when_asked(save):
    path = save(bare(["The Bri<tish and> the French", *ENGLISH], "characters"))
    with pytest.raises(FileError, match=r"line 1: 'tish and' starts or ends inside a word .*--offsets char"):
        read(path)
    assert read(path, "characters") == ["tish and", *names(ENGLISH)]


@pytest.mark.parametrize(("flag", "message"), [("utf16", "mean 'utf-16'"), ("lf,crlf", "not both")])
def test_the_flag_takes_only_its_own_words(save, flag, message):
    with pytest.raises(UserError, match=message):
        read(save(bare(ENGLISH, "characters")), flag)
