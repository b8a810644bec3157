"""Telling a text's encoding from its bytes, or that they are not text."""

import codecs
import re

SNIFF_BYTES = 4096

_MARKS = (  # UTF-32's marks begin like UTF-16's, so they come first
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# ERNIE's files separate with \x01 and \x02.
_CONTROL_BYTES = re.compile(rb"[\x00\x03-\x08\x0e-\x19\x1c-\x1e]")
_NON_ASCII = re.compile(r"[^\x00-\x7f]")
_EASTERN = r"[^\x00-\u03ff\u2010-\u2027]"  # English in GB18030 has accents and dashes beside its letters
_BESIDE_A_LETTER = re.compile(rf"(?<=[A-Za-z]){_EASTERN}|{_EASTERN}(?=[A-Za-z])")
_PRIVATE_USE = re.compile("[\ue000-\uf8ff]")
BAD_BYTES = "xlnet_ernie.mark"
BAD_MARK = "\udcff"  # no decoder gives a lone surrogate, so it can only be ours
codecs.register_error(BAD_BYTES, lambda error: (BAD_MARK, error.end))


def wide_encoding(start: bytes) -> str | None:
    """UTF-16 or UTF-32, told by a byte-order mark or by NULs in every other place."""
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    if b"\0" not in start[:SNIFF_BYTES]:
        return None
    for encoding in ("utf-16-le", "utf-16-be"):
        text = codecs.getincrementaldecoder(encoding)("replace").decode(start[:SNIFF_BYTES])
        common = re.findall(r"[\t\n\r -\xff\u2010-\u2027\u3000-\u303f\u4e00-\u9fff\uff00-\uff5f]", text)
        if len(common) > 0.95 * len(text) and sum(map(str.isascii, common)) > 0.02 * len(text):
            return encoding
    return None


def narrow_encoding(sample: bytes, whole: bool = True) -> str | None:
    """UTF-8, GB18030, Big5 or Windows-1252, for bytes that are not all ASCII. None for any other."""
    text = codecs.getincrementaldecoder("utf-8")(BAD_BYTES).decode(sample, whole)
    bad = text.count(BAD_MARK)
    if not bad or len(_NON_ASCII.findall(text)) >= 3 * bad:  # legacy bytes are seldom valid UTF-8 by luck
        return "utf-8"
    text = codecs.getincrementaldecoder("gb18030")(BAD_BYTES).decode(sample, whole)
    wide = len(_NON_ASCII.findall(text))
    # Big5 is valid GB18030 too, but its commonest characters then fall in the private-use area.
    if len(_PRIVATE_USE.findall(text)) > 0.05 * wide:
        big5 = codecs.getincrementaldecoder("cp950")(BAD_BYTES).decode(sample, whole)
        if big5.count(BAD_MARK) <= 0.02 * wide and len(_BESIDE_A_LETTER.findall(big5)) < 0.6 * wide:
            return "cp950"
    # Western text can decode as GB18030 too, but then its "Chinese" stands inside Latin words.
    if text.count(BAD_MARK) <= 0.02 * wide and len(_BESIDE_A_LETTER.findall(text)) < 0.6 * wide:
        return "gb18030"
    in_runs = sum(map(len, re.findall(rb"[\xc0-\xff]{4,}", sample)))
    return "cp1252" if in_runs < 0.3 * wide else None


def looks_binary(start: bytes) -> bool:
    if start.startswith((b"%PDF-", b"PK\x03\x04", b"\x89PNG", b"\xff\xd8\xff", b"PAR1\x15")):
        return True
    return len(_CONTROL_BYTES.findall(start)) > max(1, 0.02 * len(start)) and not wide_encoding(start)
