"""Bytes to lines: compression, encodings and line ends, for every reader."""

import codecs
import logging
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path

from xopen import xopen

from xlnet_ernie.data.stored import check_fetched
from xlnet_ernie.errors import FileError, UserError

log = logging.getLogger(__name__)

OnEncoding = Callable[[str | Path, str], None]  # is given a file that is not read as UTF-8, and its encoding

MAX_LINE_CHARS = 10_000_000
LINE_TOO_LONG = f"is longer than the limit of {MAX_LINE_CHARS:,} characters"
CHUNK_BYTES = 1 << 18
SNIFF_BYTES = 4096

# PDF, zip, PNG, JPEG, Parquet and safetensors.
_BINARY = re.compile(rb'%PDF-|PK\x03\x04|\x89PNG|\xff\xd8\xff|PAR1\x15|(?s:...)\0{5}\{"')
_CONTROL_BYTES = re.compile(rb"[\x00\x03-\x08\x0e-\x19\x1c-\x1e]")  # ERNIE's files separate with 1 and 2
_FENCED = re.compile(r"```\w*(\r?\n.*\n)```\s*", re.DOTALL)  # a whole file, as copied from a chat or a wiki

UTF8 = "utf-8"
WIDE = ("utf-16", "utf-32")
BAD_BYTES = "xlnet_ernie.mark"
BAD_MARK = "\udcff"  # no decoder gives a lone surrogate, so it can only be ours
codecs.register_error(BAD_BYTES, lambda error: (BAD_MARK, error.end))

# With chardet's rarer ones too, such as DOS's and the old Macintosh's, more files are misread.
_CANDIDATES = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("gb18030", "big5hkscs", "cp932", "euc_jp", "cp949", "koi8-r", "cp874"),
    *(f"cp{number}" for number in range(1250, 1257)),
)
_OUR_NAMES = {"utf-8-sig": UTF8, "big5hkscs": "cp950"}
_LEAST_CONFIDENCE = 0.1
_OF_ENGLISH = ("cp1252", "gb18030")  # a few accents or curly quotes give no more confidence than that
_SHOWN = {"cp932": "Shift JIS (cp932)", "cp949": "EUC-KR (cp949)", "cp950": "Big5 (cp950)"}


def check_encoding(name: str | None) -> str | None:
    """Python's own name for an encoding that the user gave."""
    if name is None:
        return None
    try:
        "a".encode(name).decode(name, BAD_BYTES)
    except (LookupError, ValueError):
        raise UserError(
            f"--encoding: {name!r} is not an encoding. Give one such as utf-8, utf-16, gb18030, big5, "
            "shift_jis, euc-kr or windows-1252."
        ) from None
    return codecs.lookup(name).name.removesuffix("-sig")


def find_encoding(sample: bytes, named: str | None = None) -> str | None:
    """The encoding of a file that holds `sample`, or None if it cannot be told.

    One name covers all the files of a command, so those among them that are in UTF-8 stay so.
    """
    text = codecs.getincrementaldecoder(UTF8)(BAD_BYTES).decode(sample)
    bad = text.count(BAD_MARK)
    good = len(text) - len(text.encode("ascii", "ignore")) - bad
    if named:
        return UTF8 if good and not bad and not named.startswith(WIDE) else named
    # No detector allows for a stray byte in UTF-8. Reading must stop at it, and not garble all the rest.
    is_utf8 = good >= bad
    if is_utf8 and b"\0" not in sample:
        return UTF8
    found = _detect(sample)
    return UTF8 if is_utf8 and not (found or "").startswith(WIDE) else found


def _detect(sample: bytes) -> str | None:
    import chardet

    if b"\0" not in sample:
        # chardet weighs a sample's start, where ASCII tells nothing, and takes ERNIE's separators for binary.
        first = len(sample) - len(sample.lstrip(bytes(range(128))))
        sample = sample[max(0, first - 100) :].translate(None, b"\x01\x02")
    result = chardet.detect(sample, include_encodings=_CANDIDATES, compat_names=False, no_match_encoding=None)
    name = result["encoding"]
    if name is None:
        return None
    if result["confidence"] < _LEAST_CONFIDENCE:
        text = sample.decode(name, "replace")
        if all(text != sample.decode(usual, "replace") for usual in _OF_ENGLISH):
            return None
    return _OUR_NAMES.get(name, name)


def shown(encoding: str) -> str:
    if encoding.startswith("cp125"):
        return f"Windows-{encoding[2:]} ({encoding})"
    return _SHOWN.get(encoding, encoding.upper())


def announce(source: str | Path, encoding: str) -> None:
    log.warning("Reading %s as %s, not UTF-8. To choose another, give --encoding.", source, shown(encoding))


@contextmanager
def announced_together() -> Iterator[OnEncoding]:
    """For many files: one line for each encoding, once they are read."""
    files: dict[str, list[str | Path]] = {}
    yield lambda path, encoding: files.setdefault(encoding, []).append(path)
    for encoding, (first, *others) in files.items():
        announce(f"{first} and {len(others):,} more" if others else first, encoding)


class Decoder:
    """Chunks of bytes to text. The encoding is settled at the first byte that tells, however late it is."""

    def __init__(self, source: str | Path, named: str | None, on_encoding: OnEncoding | None) -> None:
        self._source, self._named, self._on_encoding = source, check_encoding(named), on_encoding
        self._encoding = UTF8

    def decode(self, chunks: Iterator[bytes], look_ahead: bool = True) -> Iterator[str]:
        """Bytes that don't fit become `BAD_MARK`, for the caller to find their line."""
        chunk = next(chunks, b"")
        while chunk and chunk.isascii() and b"\0" not in chunk:  # with NULs, it may be UTF-16
            text = chunk.decode("ascii")
            if self._named and chunk.decode(self._named, BAD_BYTES) != text:
                break
            yield text
            chunk = next(chunks, b"")
        if not chunk:
            return
        if look_ahead:  # the telling byte may be the chunk's last
            chunk += next(chunks, b"")
        encoding = find_encoding(chunk, self._named)
        if encoding is None:
            raise FileError(
                self._source, "is not UTF-8, and its encoding is unclear. Name it with --encoding."
            )
        self._encoding = encoding
        if encoding != UTF8 and self._on_encoding:
            self._on_encoding(self._source, encoding)
        decoder = codecs.getincrementaldecoder(encoding)(BAD_BYTES)
        try:
            yield from map(decoder.decode, chain([chunk], chunks))
            yield decoder.decode(b"", final=True)
        except UnicodeError:  # such as UTF-16 with no byte-order mark
            raise self.misfit(1) from None

    def misfit(self, line: int) -> FileError:
        advice = "Mend them, or name the right encoding with --encoding."
        return FileError(self._source, f"has bytes that are not {shown(self._encoding)}. {advice}", line)


class TextFile:
    """An open text file. `head` is its beginning, to tell the format by; `lines` reads it all, once."""

    def __init__(self, path: Path, chunks: Iterator[str], misfit: Callable[[int], FileError]) -> None:
        self.path, self._misfit = path, misfit
        chunks = (chunk.replace("\0", "") for chunk in chunks)  # padding from fixed-width exports
        first = next(chunks, "").lstrip("\ufeff")
        if first.count("```") == 2 and (pasted := _FENCED.fullmatch(first)):
            first = pasted[1]
        # A lone CR ends a line only in a file with more of them than LFs; elsewhere it is inside a cell.
        self._end = "\r" if first.count("\r") > 2 * first.count("\n") and "\r\n" not in first else "\n"
        self.head = first.replace(self._end, "\n").replace("\r\n", "\n")
        self._chunks = chain([first], chunks)

    def lines(self, cut_long: bool = False) -> Iterator[str]:
        """Each line without its end. One past the limit is an error, or with `cut_long` comes in pieces."""
        done, rest = 0, ""
        for chunk in self._chunks:
            if BAD_MARK in chunk:
                raise self._misfit(done + chunk.count(self._end, 0, chunk.index(BAD_MARK)) + 1)
            *lines, last = chunk.split(self._end)
            if lines:
                lines[0], rest = rest + lines[0], ""
            rest += last
            if len(lines[0] if lines else rest) > MAX_LINE_CHARS and not cut_long:
                raise FileError(self.path, LINE_TOO_LONG, done + 1)
            done += len(lines)
            yield from (line.rstrip("\r").lstrip("\ufeff") for line in lines)  # joined files keep their BOMs
            if cut_long and len(rest) > CHUNK_BYTES:
                end = rest.rfind(" ") + 1 or len(rest)
                yield rest[:end]
                rest = rest[end:]
        if rest := rest.rstrip("\r\x1a").lstrip("\ufeff"):
            yield rest

    def read(self, max_chars: int) -> str:
        """The whole text, with LF line ends."""
        parts, size = [], 0
        for chunk in self._chunks:
            parts.append(chunk)
            size += len(chunk)
            if size > max_chars:
                raise FileError(self.path, f"is larger than the limit of {max_chars:,} characters")
        text = "".join(parts).replace(self._end, "\n").replace("\r\n", "\n")
        if BAD_MARK in text:
            raise self._misfit(text.count("\n", 0, text.index(BAD_MARK)) + 1)
        return text


@contextmanager
def open_text(
    path: Path,
    *,
    encoding: str | None = None,
    on_encoding: OnEncoding | None = announce,
    on_bytes: Callable[[int], None] | None = None,
) -> Iterator[TextFile]:
    """Open plain or compressed text. Bytes that don't fit its encoding are an error, once they are read."""
    decoder = Decoder(path, encoding, on_encoding)
    with closing(_read_chunks(path, CHUNK_BYTES, on_bytes)) as chunks:
        first = next(chunks, b"")
        check_fetched(path, first)
        if _looks_binary(first[:SNIFF_BYTES], encoding):
            raise FileError(path, "is not a text file")
        yield TextFile(path, decoder.decode(chain([first], chunks)), decoder.misfit)


def read_text(path: Path, max_chars: int = MAX_LINE_CHARS) -> str:
    """A small file's whole text, with LF line ends."""
    with open_text(path) as file:
        return file.read(max_chars)


def is_binary(path: Path, encoding: str | None = None) -> bool:
    """Whether a file, or what it decompresses to, is something other than text."""
    with closing(_read_chunks(path, SNIFF_BYTES)) as chunks:
        return _looks_binary(next(chunks, b""), encoding)


def _looks_binary(start: bytes, encoding: str | None) -> bool:
    if _BINARY.match(start):
        return True
    if len(_CONTROL_BYTES.findall(start)) <= max(1, 0.02 * len(start)):
        return False
    return not (find_encoding(start, check_encoding(encoding)) or "").startswith(WIDE)


def _read_chunks(
    path: Path, size: int, on_bytes: Callable[[int], None] | None = None
) -> Generator[bytes, None, None]:
    """The file's content, decompressed. `on_bytes` is given each further amount read from disk."""
    try:
        # xopen trusts a file's suffix over its content, so it is handed a file with no name.
        with path.open("rb") as named, open(named.fileno(), "rb", closefd=False) as disk:
            is_word = re.match(rb"BZh(?![1-9](1AY&SY|\x17rE8P))", disk.peek(10))  # xopen would see bzip2
            with disk if is_word else xopen(disk, "rb", threads=0) as stream:
                reported = 0
                while True:
                    chunk = stream.read(size)
                    position = disk.tell() if disk.seekable() else reported + len(chunk)
                    if on_bytes and position > reported:
                        on_bytes(position - reported)
                    reported = position
                    if not chunk:
                        return
                    yield chunk
    except FileNotFoundError:
        raise FileError(path, "no such file") from None
    except Exception as error:  # each decompressor has errors of its own
        problem = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise FileError(path, f"cannot be read: {problem}") from None
