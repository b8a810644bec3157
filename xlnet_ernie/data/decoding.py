"""Bytes to lines: compression, encodings and line ends, for every reader."""

import bz2
import codecs
import gzip
import logging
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
    SNIFF_BYTES,
    looks_binary,
    narrow_encoding,
    wide_encoding,
)
from xlnet_ernie.data.stored import check_fetched
from xlnet_ernie.errors import FileError

log = logging.getLogger(__name__)

MAX_LINE_CHARS = 10_000_000
LINE_TOO_LONG = f"is longer than the limit of {MAX_LINE_CHARS:,} characters"
CHUNK_BYTES = 1 << 18

_BZIP2 = re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)")
_FENCED = re.compile(r"```\w*(\r?\n.*\n)```\s*", re.DOTALL)  # a whole file, as copied from a chat or a wiki


class TextFile:
    """An open text file. `head` is its beginning, to tell the format by; `lines` reads it all, once."""

    def __init__(self, path: Path, chunks: Iterator[str], lenient: bool) -> None:
        self.path, self._lenient, self._warned = path, lenient, False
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
                line = done + chunk.count(self._end, 0, chunk.index(BAD_MARK)) + 1
                chunk = self._repair(chunk, line)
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
            return self._repair(text, text.count("\n", 0, text.index(BAD_MARK)) + 1)
        return text

    def _repair(self, chunk: str, line: int) -> str:
        problem = "has bytes that don't fit the encoding of the rest of the file"
        if not self._lenient:
            raise FileError(self.path, f"{problem}. Fix them, or save the file as UTF-8.", line)
        if not self._warned:
            log.warning("%s, line %d: %s. They are read as U+FFFD.", self.path, line, problem)
            self._warned = True
        return chunk.replace(BAD_MARK, "\ufffd")


@contextmanager
def open_text(
    path: Path,
    *,
    encoding: str | None = None,
    lenient: bool = False,
    on_bytes: Callable[[int], None] | None = None,
) -> Iterator[TextFile]:
    """Open plain or compressed text. With `lenient`, undecodable bytes are a warning and not an error."""
    with _open(path) as (disk, stream):
        chunks = _read_chunks(disk, stream, on_bytes)
        first = next(chunks, b"")
        check_fetched(path, first)
        if looks_binary(first[:SNIFF_BYTES]):
            raise FileError(path, "is not a text file")
        yield TextFile(path, _decode(path, first, chunks), lenient)


def read_text(path: Path, max_chars: int = MAX_LINE_CHARS) -> str:
    """A small file's whole text, with LF line ends."""
    with open_text(path) as file:
        return file.read(max_chars)


def is_binary(path: Path) -> bool:
    """Whether a file, or what it decompresses to, is something other than text."""
    with _open(path) as (_, stream):
        if isinstance(stream, bz2.BZ2File):  # a look inside costs a whole 900 kB block
            return not {".tar", ".tbz", ".tbz2"}.isdisjoint(path.suffixes)
        return looks_binary(stream.read(SNIFF_BYTES))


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


def _decode(path: Path, first: bytes, others: Iterator[bytes]) -> Iterator[str]:
    """The encoding is chosen at the first byte that tells, however far into the file that is."""
    encoding = "utf-8" if first.startswith(codecs.BOM_UTF8) else wide_encoding(first)
    chunk = first
    if encoding is None:
        while chunk and chunk.isascii():
            yield chunk.decode("ascii")
            chunk = next(others, b"")
        chunk += next(others, b"")  # the telling byte may be the chunk's last
        encoding = narrow_encoding(chunk, whole=len(chunk) < 2 * CHUNK_BYTES)
        if encoding is None:
            raise FileError(path, "is not in UTF-8, UTF-16, GB18030, Big5 or Windows-1252. Save it as UTF-8.")
        if encoding != "utf-8":
            log.info("%s is not UTF-8: reading it as %s", path, encoding.upper().replace("CP", "Windows-"))
    decoder = codecs.getincrementaldecoder(encoding)(BAD_BYTES)
    yield from map(decoder.decode, chain([chunk], others))
    yield decoder.decode(b"", final=True)
