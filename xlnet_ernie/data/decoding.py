"""Bytes to lines: compression, encodings and line ends, for every reader."""

import bz2
import codecs
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedIOBase, BufferedReader
from itertools import chain
from pathlib import Path

from xlnet_ernie.data.encodings import (
    BAD_BYTES,
    BAD_MARK,
    UTF8,
    WIDE,
    OnEncoding,
    announce,
    check_encoding,
    find_encoding,
    shown,
)
from xlnet_ernie.data.stored import check_fetched
from xlnet_ernie.errors import FileError

MAX_LINE_CHARS = 10_000_000
LINE_TOO_LONG = f"is longer than the limit of {MAX_LINE_CHARS:,} characters"
CHUNK_BYTES = 1 << 18
SNIFF_BYTES = 4096

_BZIP2 = re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)")
_BINARY = re.compile(
    rb'%PDF-|PK\x03\x04|\x89PNG|\xff\xd8\xff|PAR1\x15|(?s:...)\0{5}\{"'
)  # the last: safetensors
_CONTROL_BYTES = re.compile(rb"[\x00\x03-\x08\x0e-\x19\x1c-\x1e]")  # ERNIE's files separate with 1 and 2
_FENCED = re.compile(r"```\w*(\r?\n.*\n)```\s*", re.DOTALL)  # a whole file, as copied from a chat or a wiki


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
    with _open(path) as (disk, stream):
        chunks = _read_chunks(disk, stream, on_bytes)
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
    with _open(path) as (_, stream):
        return _looks_binary(stream.read(SNIFF_BYTES), encoding)


def _looks_binary(start: bytes, encoding: str | None) -> bool:
    if _BINARY.match(start):
        return True
    if len(_CONTROL_BYTES.findall(start)) <= max(1, 0.02 * len(start)):
        return False
    return not (find_encoding(start, check_encoding(encoding)) or "").startswith(WIDE)


@contextmanager
def _open(path: Path) -> Iterator[tuple[BufferedReader, BufferedIOBase]]:
    try:
        with path.open("rb") as disk:
            magic = disk.peek(10)
            if magic.startswith(b"\x1f\x8b"):
                yield disk, gzip.GzipFile(fileobj=disk)
            elif _BZIP2.match(magic):
                yield disk, bz2.BZ2File(disk)
            elif magic.startswith(b"\xfd7zXZ\x00"):
                with lzma.LZMAFile(disk) as stream:
                    yield disk, stream
            else:
                yield disk, disk
    except FileNotFoundError:
        raise FileError(path, "no such file") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        problem = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise FileError(path, f"cannot be read: {problem}") from None


def _read_chunks(
    disk: BufferedReader, stream: BufferedIOBase, on_bytes: Callable[[int], None] | None
) -> Iterator[bytes]:
    reported = 0
    while True:
        chunk = stream.read(CHUNK_BYTES)
        position = disk.tell() if disk.seekable() else reported + len(chunk)
        if on_bytes and position > reported:
            on_bytes(position - reported)
        reported = position
        if not chunk:
            return
        yield chunk
