import bz2
import gzip
import json
import lzma
import random
import textwrap
import tracemalloc

import pytest
from xopen import xopen

from xlnet_ernie.data.corpora import Document, Paragraph, Span, cells, formats
from xlnet_ernie.data.corpora.formats import MAX_DOCUMENT_CHARS, read_documents
from xlnet_ernie.data.corpora.sources import find_files
from xlnet_ernie.errors import FileError, UserError

PROSE = (
    "The river rises in the hills to the north of the town and runs south through farmland for some "
    "forty miles, gathering a dozen streams on its way. Barges once carried grain and timber down it to "
    "the coast, until the railway took that trade away and the locks were left to rot."
)


@pytest.fixture
def read(tmp_path):
    def read(content, name="corpus"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_documents(tmp_path / name))

    return read


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("One.\n\nTwo.\n", [Document(("One.", "Two."))]),
        ("A.\nB.\n\nC.<eop>\nD.\n", [Document(("A.", "B.")), Document(("C.", "D."))]),
        ("Rivers\n\nA.\nB.\n\nC.\nD.\n", [Document(("A.", "B.", "C.", "D."), "Rivers")]),
        (f"Rivers\n{PROSE}\n", [Document((PROSE,), "Rivers")]),
        ("red\ngreen\nblue", [Document(("red", "green", "blue"))]),
        ("One.<|endoftext|>\nTwo.\n", [Document(("One.",)), Document(("Two.",))]),
        ("[1] A note.\n{braces} too.", [Document(("[1] A note.", "{braces} too."))]),
        (" \n\n", []),
    ],
)
def test_plain_text_layouts(read, text, expected):
    assert read(text) == expected


def test_hard_wrapped_prose_is_joined(read):
    assert read("Rivers\n\n" + f"{textwrap.fill(PROSE, 72)}\n\n" * 3) == [Document((PROSE,) * 3, "Rivers")]
    chinese = "这条河发源于城北的群山之中，向南流过大片农田" * 7 + "。"
    assert read(f"{textwrap.fill(chinese, 35)}\n\n" * 2) == [Document((chinese,) * 2)]


def test_markdown_keeps_only_prose(read):
    text = (
        "---\ntitle: Rivers\n---\nThe **long** [river](http://x.test/a) runs\nto the `sea`. ![map](m.png)\n\n"
        "```\n# not a title\n\ncode\n```\n\n| a | b |\n|---|---|\n| 1 | 2 |\n\n- fish &amp; chips\n\n"
        "<!-- hidden -->\n\n# Lakes\n\n## Depth\n\n> Deep.\n"
    )
    assert read(text) == [
        Document(("The long river runs to the sea.", "fish & chips"), "Rivers"),
        Document(("Depth", "Deep."), "Lakes"),
    ]


def test_wiki_layouts(read):
    expected = [Document(("A well-known firm.", "History"), "R&D")]
    body = "R&amp;D\n\nA well-known firm.<br>\nHistory\n"
    stub = '<doc id="2" title="Stub">\nStub\n</doc>\n'
    assert read(f'<doc id="1" url="u" title="R&amp;D">\n{body}</doc>\n{stub}') == expected
    assert read(json.dumps({"id": "1", "url": "u", "title": "R&amp;D", "text": body})) == expected
    assert read(" \n = R&D = \n \n A well @-@ known firm. \n \n = = History = = \n") == expected


def test_spans_count_from_their_paragraph(read, caplog):
    record = {
        "title": "Cities",
        "text": "Cities\n\n  In New York.\r\nBy and large, 北京.",
        "entities": [[13, 21, "LOC"], {"start": 38.0, "end": "40"}, [17, 26, "across lines"]],
        "spans": [{"start": 24, "end": 37, "label": "phrase"}],
    }
    (document,) = read(json.dumps(record))
    assert document.paragraphs == ("In New York.", "By and large, 北京.")
    assert document.spans == (Span(0, 3, 11, "entity"), Span(1, 0, 13, "phrase"), Span(1, 14, 16, "entity"))
    assert "left out 1 annotated" in caplog.text


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ('{"txt": "b"}', 'has no "text"'),
        ('{"text": "b"', "not valid JSON"),
        ('{"text": 3}', "must be a string"),
        ('{"text": "b", "spans": [[0, 5]]}', "not within"),
        ('{"text": "b", "spans": ["b"]}', "a span is"),
        ('{"text": ' + "[" * 100_000, "nested deeper"),
    ],
    ids=range(6),
)
def test_a_bad_record_names_its_line(read, second, message):
    with pytest.raises(FileError, match=f"line 3: .*{message}"):
        read('{"text": "a"}\n\n' + second)


def test_half_an_emoji_is_replaced(read):
    assert read('{"text": "cut \\ud83d"}')[0].paragraphs == ("cut \ufffd",)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "gb18030", "cp1252"])
def test_encodings_and_line_ends(read, encoding, end):
    lines = (
        ("Café “crème” is Zoë’s.", "Ação €5.")
        if encoding == "cp1252"
        else ("這間酒店不錯。", "用 iPhone 订的。")
    )
    assert read((end.join(lines) + end).encode(encoding)) == [Document(lines)]


def test_the_encoding_may_show_late(read):
    documents = read(("Plain text.\n" * 30_000 + "Café.\n").encode("cp1252"))
    assert documents[-1].paragraphs[-1] == "Café."


def test_a_stray_byte_is_a_stop(read):
    with pytest.raises(FileError, match="line 2: has bytes that are not UTF-8"):
        read("数学很美。\n".encode() + b"a\xffb.\n")


@pytest.mark.parametrize(
    "middle",
    [
        "~~~~~~~~~~\n\nTwo.",
        "~~~~~~~~~~\nTwo.\n~~~~~~~~~~",
        "~~~\n\nTwo.\n\n~~~",
        "~~~ Two. ~~~",
        "```\nTwo.",
        "```sh\nTwo.\n\n```python\ncode\n```",
        "Two.\n\n~~~\ncode\n~~~\n\n~~~~~ sh\n\ncode\n~~~~~",
        "<!-- Two.",
    ],
)
def test_a_divider_or_an_unclosed_fence_loses_nothing(read, middle):
    (document,) = read(f"One.\n\n{middle}\n\nThree.\n", "a.md")
    assert " ".join(document.paragraphs) == "One. Two. Three."


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_compressed_files(read, tmp_path, compress):
    packed = compress(f"{PROSE}\n".encode() * 3)
    assert read(packed) == [Document((PROSE,) * 3)]
    amounts = []
    list(read_documents(tmp_path / "corpus", amounts.append))
    assert sum(amounts) == len(packed)
    with pytest.raises(FileError, match="damaged"):
        read(packed[:-20])


def test_compression_is_told_by_content_and_not_by_name(read, tmp_path):
    with xopen(tmp_path / "a.zst", "w", threads=0) as file:
        file.write(PROSE)
    assert read((tmp_path / "a.zst").read_bytes(), "a.txt.gz") == [Document((PROSE,))]
    assert read(f"BZh is a word. {PROSE}", "a.txt.bz2") == [Document((f"BZh is a word. {PROSE}",))]


def test_a_new_format_is_one_function_and_one_line(read, monkeypatch):
    def read_subtitles(file):
        return (Paragraph(line) for line in file.lines() if line[:1].isalpha())

    subtitles = formats.Format(read_subtitles, lambda head: " --> " in head, ("srt",))
    monkeypatch.setattr(formats, "FORMATS", [*formats.FORMATS, subtitles])
    for name in ("a.srt", "a.txt"):
        assert read("1\n00:01 --> 00:02\nHello.\n", name) == [Document(("Hello.",))]


@pytest.mark.parametrize("gap", [" ", "\n", "\n\n"])
def test_text_without_breaks_is_read_whole_in_bounded_memory(tmp_path, gap):
    (tmp_path / "big").write_text((PROSE + gap) * 40_000)  # 11 MB
    letters = 0
    tracemalloc.start()
    for document in read_documents(tmp_path / "big"):
        assert sum(map(len, document.paragraphs)) <= MAX_DOCUMENT_CHARS
        letters += sum(len(text) - text.count(" ") for text in document.paragraphs)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert letters == len(PROSE.replace(" ", "")) * 40_000
    assert peak < 6_000_000


def test_spans_survive_the_cutting_of_long_paragraphs(read):
    rng = random.Random(0)
    text, spans = "", []
    for number in range(300):
        text += "word " * rng.randrange(700) + rng.choice(["", "", " ", ". "])
        spans.append([len(text), len(text) + 4])
        text += f"N{number:03} "
    documents = read(json.dumps({"text": text, "spans": spans}))
    assert len(documents) > 1
    found = [d.paragraphs[s.paragraph][s.start : s.end] for d in documents for s in d.spans]
    assert found == [f"N{number:03}" for number in range(300)]


def test_find_files(tmp_path, caplog):
    for name in ("b.txt", "a/z.txt", "a/[1].txt", ".git/config", "a/.hidden"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("Text.")
    (tmp_path / "photo").write_bytes(random.Random(0).randbytes(5000))
    (tmp_path / "empty").touch()
    (tmp_path / "a/loop").symlink_to(tmp_path)
    expected = [tmp_path / name for name in ("a/[1].txt", "a/z.txt", "b.txt")]
    assert find_files([tmp_path, tmp_path / "b.txt"]) == expected
    assert "photo" in caplog.text
    assert find_files([f"{tmp_path}/a/*.txt"]) == expected[:2]
    assert find_files(expected[:1]) == expected[:1]
    (tmp_path / "void").mkdir()
    mistakes = {
        "photo": "not a text",
        "empty": "empty",
        "gone": "no such",
        "*.md": "matches no",
        "void": "no text",
    }
    for name, message in mistakes.items():
        with pytest.raises(UserError, match=message):
            find_files([tmp_path / "b.txt", tmp_path / name])


@pytest.mark.parametrize(
    ("source", "count"),
    [("wikitext-2", 120), ("zhwiki-txt", 200), ("zhwiki-jsonl", 64), ("enwiki/AA/wiki_0[04]*", 97)],
)
def test_public_corpora(shared_data, source, count):
    documents = [d for path in find_files([shared_data / "corpus" / source]) for d in read_documents(path)]
    assert len(documents) == count
    assert all(document.paragraphs[0] != document.title != "" for document in documents)


@pytest.mark.parametrize("piece", [100, 10**6], ids=["in pieces", "whole"])
def test_a_tables_unfamiliar_header_is_skipped_without_naming_a_flag_that_corpora_lack(
    piece, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(cells, "PIECE_CHARS", piece)
    caplog.set_level("INFO", "xlnet_ernie")
    texts = [f"my card number {number} has still not arrived" for number in range(30)]
    rows = "".join(f"{2000 + number},{text}\n" for number, text in enumerate(texts))
    (path := tmp_path / "messages.csv").write_text("Ticket ID,Customer Message\n" + rows)
    assert list(cells.read_cells(path, None, None)) == texts
    assert "taking line 1 as the header" in caplog.text and "--header" not in caplog.text


@pytest.mark.parametrize("name", ["标题", "Title", "Customer message"])
def test_the_name_of_a_lone_column_is_no_text(name, tmp_path):
    (path := tmp_path / "titles.csv").write_text(
        f"{name}\n国足今晚迎战韩国队\n新车下月上市\n", encoding="utf-8"
    )
    assert list(cells.read_cells(path, None, None)) == ["国足今晚迎战韩国队", "新车下月上市"]
