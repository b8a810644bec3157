import pytest

from xlnet_ernie.data.columns import Columns
from xlnet_ernie.data.decoding import open_text
from xlnet_ernie.data.tables.formats import read_table
from xlnet_ernie.errors import FileError, UserError

SAMPLES = [
    ("shift_jis", "Shift JIS", "このホテルはとても良かったです。", "配達が遅くて困りました。"),
    ("euc-kr", "EUC-KR", "이 호텔은 정말 좋았습니다.", "배송이 너무 늦었어요."),
    ("gbk", "GB18030", "这家酒店非常不错。", "送货太慢了，很失望。"),
    ("big5", "Big5", "這間飯店非常不錯。", "送貨太慢了，很失望。"),
    ("cp1250", "Windows-1250", "Ten hotel był naprawdę świetny.", "Przesyłka dotarła zbyt późno."),
    ("cp1251", "Windows-1251", "Этот отель был очень хорош.", "Доставка пришла слишком поздно."),
    ("cp1252", "Windows-1252", "Cet hôtel était très agréable.", "Ça ne vaut pas 20 €."),
    ("utf-16", "UTF-16", "很好。", "It’s bad."),
    ("utf-16-le", "UTF-16", "“Good”", "Bad"),
]


def read(path, encoding=None):
    with open_text(path, encoding=encoding) as file:
        return file.read(10**7)


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(("encoding", "name", "first", "second"), SAMPLES, ids=[x[0] for x in SAMPLES])
def test_a_short_table_is_read_and_its_encoding_named(save, caplog, encoding, name, first, second, named):
    path = save(f"text,label\r\n{first},pos\r\n{second},neg\r\n".encode(encoding), "a.csv")
    table = read_table(path, Columns(encoding=encoding if named else None))
    assert [row.cells[0] for row in table.rows] == [first, second]
    assert "--encoding" in caplog.text
    assert named or name in caplog.text


@pytest.mark.parametrize("text", ['<meta charset="cp1252"> é', "+ADw- ~{ab~}", "é\0 padded", "\x1b[1mé"])
def test_utf8_is_always_read_as_utf8(save, caplog, text):
    assert read(save(text)) == text.replace("\0", "")
    assert not caplog.text


def test_a_named_encoding_is_for_the_files_that_are_not_utf8(save):
    assert read(save("Zoë"), "cp1250") == "Zoë"
    assert read(save("Zoë".encode("cp1252")), "cp1251") == "Zoл"


@pytest.mark.parametrize("encoding", ["utf-8", "shift_jis"])
def test_a_megabyte_of_ascii_may_come_first(save, encoding):
    text = "Plain text.\n" * 100_000 + "このホテルはとても良かったです。\n" * 3
    assert read(save(text.encode(encoding))) == text


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        ("很好的酒店\n".encode() + b"a\xe9b\n", None),
        ("café\n".encode() + b"caf\xe9\n", None),
        (b"a\n\xe9b\n" + "很好的酒店\n".encode(), None),
        ("a\n很好的酒店\n".encode("gbk"), "utf-8"),
    ],
)
def test_bytes_that_do_not_fit_stop_at_their_line(save, content, encoding):
    with pytest.raises(FileError, match=r"line 2: has bytes that are not UTF-8.*--encoding"):
        read(save(content), encoding)


def test_too_few_characters_to_tell_by_are_a_stop(save):
    with pytest.raises(FileError, match=r"unclear.*--encoding"):
        read(save("heart attack\tPhrase \r\n\r\n 阿司匹林肠溶片\t\r\nAspirin\tentity".encode("gbk")))


@pytest.mark.parametrize("name", ["klingon", "base64", "rot13", "idna", ""])
def test_an_unknown_name_is_refused(save, name):
    with pytest.raises(UserError, match="is not an encoding"):
        read(save("plain"), name)


def test_a_folder_of_classes_takes_an_encoding_and_names_it_once(save, tmp_path, caplog):
    for name in ("pos/1.txt", "pos/2.txt", "neg/1.txt"):
        save("są".encode("cp1250"), name)
    assert {row.cells[0] for row in read_table(tmp_path, Columns(encoding="cp1250")).rows} == {"są"}
    (message,) = caplog.messages
    assert "and 2 more as Windows-1250" in message


def test_ernies_separators_are_text_in_any_encoding(shared_data, save):
    text = read(shared_data / "zh/msra_ner/dev.tsv")
    assert read(save(text.encode("gb18030"))) == text
