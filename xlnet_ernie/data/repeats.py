"""When two texts count as the same one, so that they stay on one side of a split."""

import unicodedata


def normalised(text: str) -> str:
    """A text without what its copies differ by: case, letter width, spaces, invisible marks, punctuation.

    A text of nothing but punctuation keeps that.
    """
    folded = "".join(unicodedata.normalize("NFKC", text).casefold().split())
    return folded.translate(_IGNORED) or folded


class _Ignored(dict[int, int | None]):
    """A table for `str.translate`, filled as characters are met."""

    def __missing__(self, code: int) -> int | None:
        self[code] = None if unicodedata.category(chr(code)).startswith(("P", "Cc", "Cf")) else code
        return self[code]


_IGNORED = _Ignored()
