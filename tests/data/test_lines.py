from io import BytesIO

import pytest

from xlnet_ernie.data.lines import read_input_lines
from xlnet_ernie.errors import FileError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gb18030"])
def test_a_row_for_every_line(encoding):
    stream = BytesIO('上海很好\r\n\r\n{"text": "b", "id": 7}\n{not json}\n42'.encode(encoding))
    rows = list(read_input_lines(stream, ["text"]))
    assert rows == [{"text": text} for text in ("上海很好", "", "b", "{not json}", "42")]


def test_a_row_is_given_before_the_next_line_is_read():
    stream = BytesIO(b"one\ntwo\n")
    assert next(read_input_lines(stream, ["text"])) == {"text": "one"}
    assert stream.tell() == 4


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
