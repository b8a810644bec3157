import os
from io import BytesIO

import pytest

from xlnet_ernie.data.lines import read_input_lines
from xlnet_ernie.errors import FileError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gb18030"])
def test_a_row_for_every_line(encoding):
    stream = BytesIO('上海很好\r\n\r\n{"text": "b", "id": 7}\n{not json}\n42'.encode(encoding))
    rows = list(read_input_lines(stream, ["text"]))
    assert rows == [{"text": text} for text in ("上海很好", "", "b", "{not json}", "42")]


def test_a_row_is_given_before_the_next_line_comes():
    reading, writing = os.pipe()
    os.set_blocking(reading, False)  # to read too far then ends the input, and does not hang
    with os.fdopen(reading, "rb") as stream, os.fdopen(writing, "wb", buffering=0) as pipe:
        rows = read_input_lines(stream, ["text"])
        for text in ("one", "café", "three"):
            pipe.write(f"{text}\n".encode())
            assert next(rows) == {"text": text}


@pytest.mark.parametrize(
    "line",
    [
        '{"order": 5} is what the log says',
        '{"text": "a"} is what I sent',
        '{"text": "a"}, she wrote',
        '{"order": 5, and then it broke off',
    ],
)
def test_a_line_that_only_begins_like_json_is_a_text(line):
    assert list(read_input_lines(BytesIO(line.encode()), ["text"])) == [{"text": line}]


@pytest.mark.parametrize(
    "line", [b'{"text": "a', b'{"id": 1, "text": "a",}', b'{"text": "a"},', b'{"text": "a"}{"text": "b"}']
)
def test_a_broken_object_of_inputs_is_no_text(line):
    with pytest.raises(FileError, match="line 1: is not valid JSON"):
        list(read_input_lines(BytesIO(line), ["text"]))


def test_the_encoding_can_be_named_and_a_stray_byte_is_a_stop(caplog):
    assert list(read_input_lines(BytesIO(b"\xb9"), ["text"], encoding="cp1250")) == [{"text": "ą"}]
    assert "Windows-1250" in caplog.text
    rows = read_input_lines(BytesIO("很好\n".encode() + b"a\xffb\n"), ["text"])
    assert next(rows) == {"text": "很好"}
    with pytest.raises(FileError, match=r"line 2: .*--encoding"):
        next(rows)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"only one text", "several inputs"),
        (b'{"text": "a"}', 'has no "text_pair"'),
        (b'{"text": "a", "text_pair": 3}', "must be a string"),
        (b'{"text": "a", ', "not valid JSON"),
    ],
)
def test_a_bad_line_is_named(line, message):
    rows = read_input_lines(BytesIO(b'{"text": "a", "text_pair": "b"}\n' + line), ["text", "text_pair"])
    assert next(rows) == {"text": "a", "text_pair": "b"}
    with pytest.raises(FileError, match=f"standard input, line 2: .*{message}"):
        next(rows)


def test_a_second_text_is_not_ignored():
    with pytest.raises(FileError, match="reads one text"):
        list(read_input_lines(BytesIO(b'{"text": "a", "text_pair": "b"}'), ["text"]))


def test_an_input_may_be_a_list():
    stream = BytesIO(b'{"text": "a", "choices": ["x", 2]}\n\n{"text": "a", "choices": "x"}')
    rows = read_input_lines(stream, ["text", "choices"], ["choices"])
    assert [next(rows), next(rows)] == [{"text": "a", "choices": ["x", "2"]}, {"text": "", "choices": []}]
    with pytest.raises(FileError, match=r"line 3: .*must be a list of strings"):
        next(rows)
