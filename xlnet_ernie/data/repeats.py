"""When two texts count as the same one, so that they stay on one side of a split."""

import re
import unicodedata


def normalised(text: str) -> str:
    """A text without what its copies differ by: case, letter width, spaces, invisible marks, punctuation.

    A text of nothing but punctuation keeps that.
    """
    folded = unicodedata.normalize("NFKC", text).casefold()
    # Bytes are dropped many times faster than characters are looked up, and most text is mostly ASCII.
    kept = (
        folded.encode(errors="surrogatepass").translate(None, _IGNORED_BYTES).decode(errors="surrogatepass")
    )
    if not kept.isascii():
        kept = _BEYOND_ASCII.sub(lambda run: run[0].translate(_IGNORED), kept)
    return kept or "".join(folded.split())


class _Ignored(dict[int, int | None]):
    """A table for `str.translate`, filled as characters are met."""

    def __missing__(self, code: int) -> int | None:
        is_ignored = chr(code).isspace() or unicodedata.category(chr(code)).startswith(("P", "Cc", "Cf"))
        self[code] = None if is_ignored else code
        return self[code]


_IGNORED = _Ignored()
_IGNORED_BYTES = bytes(code for code in range(128) if _IGNORED[code] is None)
_BEYOND_ASCII = re.compile("[^\x00-\x7f]+")
