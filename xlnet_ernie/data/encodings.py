"""A text's encoding: UTF-8, the one that the user names, or the one that chardet finds."""

import codecs
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from xlnet_ernie.errors import UserError

log = logging.getLogger(__name__)

OnEncoding = Callable[[str | Path, str], None]  # is given a file that is not read as UTF-8, and its encoding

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
