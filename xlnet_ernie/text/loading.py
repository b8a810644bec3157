"""Reading a tokenizer from one of our folders, from one in Hugging Face layout, or from its config."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from xlnet_ernie.data.stored import read_bytes, read_json
from xlnet_ernie.errors import FileError, UserError
from xlnet_ernie.text.tokenizer import CONFIG_FILE, MARKER, SpecialIds, Tokenizer
from xlnet_ernie.text.unigram import MODEL_FILE, SentencePieceTokenizer, pieces_in
from xlnet_ernie.text.wordpiece import CONTINUATION, VOCABULARY_FILE, WordPieceTokenizer

PIPELINE_FILE = "tokenizer.json"
_NAMES_FILE = "special_tokens_map.json"
_ADDED_FILE = "added_tokens.json"
TOKENIZER_FILES = (VOCABULARY_FILE, MODEL_FILE, PIPELINE_FILE, CONFIG_FILE, _NAMES_FILE, _ADDED_FILE)

_CASED_SHARE = 0.1  # the cased vocabularies of BERT and XLNet have over 0.3
_NUMBERED_LINE = re.compile(r"(.*)\t([0-9]{1,9})")
# tokenizer_config.json's names for the settings of tokenizer.json's normalizer.
_NORMALIZER_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
# These come with the same files, but find words in their own way.
_FOREIGN_CLASSES = ("BertJapanese", "Bertweet", "Cpm", "Phobert", "RoFormer")


def load_tokenizer(folder: Path) -> Tokenizer:
    """Read spiece.model, vocab.txt or a WordPiece tokenizer.json, whichever comes first."""
    if not folder.is_dir():
        raise FileError(folder, "is not a folder" if folder.exists() else "no such folder")
    settings = _Settings(folder)
    if (folder / MODEL_FILE).exists():
        tokenizer = _load_sentencepiece(folder / MODEL_FILE, settings)
    elif (folder / VOCABULARY_FILE).exists() or (folder / PIPELINE_FILE).exists():
        tokenizer = _load_wordpiece(folder, settings)
    else:
        raise FileError(folder, f"holds no tokenizer: no {MODEL_FILE}, {VOCABULARY_FILE} or {PIPELINE_FILE}")
    if added := sorted(settings.added_tokens() - set(tokenizer.pieces)):
        raise FileError(
            folder,
            f"its model was trained with tokens that were added to the vocabulary, such as {added[0]!r}, and "
            "they cannot be matched here. To have them split like any other text, take them out of "
            f"{_ADDED_FILE}, {CONFIG_FILE} and {PIPELINE_FILE}, in a copy of the folder.",
        )
    return tokenizer


def tokenizer_from_config(config: Mapping[str, Any]) -> Tokenizer:
    """The inverse of `Tokenizer.get_config`."""
    settings = dict(config)
    kind = settings.pop("kind", None)
    for tokenizer_class in (SentencePieceTokenizer, WordPieceTokenizer):
        if kind == tokenizer_class.kind:
            return tokenizer_class.from_config(settings)
    raise UserError(f"Unknown kind of tokenizer: {kind!r}.")


class _Settings:
    """What the small JSON files say. tokenizer_config.json has the last word."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / CONFIG_FILE
        self._values = _optional_json(folder / _NAMES_FILE) | _optional_json(self._path)
        self._added = list(_optional_json(folder / _ADDED_FILE))
        if str(name := self._values.get("tokenizer_class")).startswith(_FOREIGN_CLASSES):
            raise FileError(self._path, f"{name} is not supported, only the tokenizers of BERT and XLNet")

    def fill_in(self, pipeline: dict[str, Any]) -> None:
        """Take from tokenizer.json what the other files leave open."""
        normalizer = _section(pipeline, "normalizer")
        found = {
            ours: normalizer[theirs] for ours, theirs in _NORMALIZER_SETTINGS.items() if theirs in normalizer
        }
        self._values = found | {"unk_token": _section(pipeline, "model").get("unk_token")} | self._values
        if isinstance(added := pipeline.get("added_tokens"), list):
            self._added += added

    def flag(self, name: str) -> bool | None:
        value = self._values.get(name)
        if value not in (None, True, False):
            raise FileError(self._path, f"{name} must be true or false, not {value!r}")
        return None if value is None else bool(value)

    def special_tokens(self) -> dict[str, str]:
        names = {role: _spelling(self._values.get(f"{role}_token")) for role in SpecialIds._fields}
        return {role: name for role, name in names.items() if name}

    def added_tokens(self) -> set[str]:
        """Those that stand for text. A special token is never read from text."""
        entries = [*self._added, *_section(self._values, "added_tokens_decoder").values()]
        special = [entry for entry in entries if isinstance(entry, dict) and entry.get("special")]
        for name in ("additional_special_tokens", "extra_special_tokens"):
            if isinstance(listed := self._values.get(name), list):
                special += listed
        return set(filter(None, map(_spelling, entries))) - set(map(_spelling, special))


def _load_sentencepiece(path: Path, settings: _Settings) -> Tokenizer:
    with _blaming(path):
        model, lowercase = read_bytes(path), settings.flag("do_lower_case")
        if lowercase is None:
            lowercase = _share_of_capitals(pieces_in(model), settings) == 0
        return SentencePieceTokenizer(
            model,
            lowercase=lowercase,
            strip_accents=not settings.flag("keep_accents"),
            special_tokens=settings.special_tokens(),
        )


def _load_wordpiece(folder: Path, settings: _Settings) -> Tokenizer:
    pipeline = _optional_json(folder / PIPELINE_FILE)
    settings.fill_in(pipeline)
    if (path := folder / VOCABULARY_FILE).exists():
        pieces = _read_pieces(path)
    else:
        pieces = _pipeline_pieces(path := folder / PIPELINE_FILE, pipeline)
    lowercase = settings.flag("do_lower_case")
    if lowercase is None:
        capitals = _share_of_capitals(pieces, settings)
        if 0 < capitals < _CASED_SHARE:
            raise FileError(
                path,
                "a few of its tokens have capitals, which does not show whether its model reads lower-cased "
                f'text. Say so in {CONFIG_FILE} beside it: {{"do_lower_case": true}}, or false.',
            )
        lowercase = capitals == 0
    with _blaming(path):
        return WordPieceTokenizer(
            pieces,
            lowercase=lowercase,
            strip_accents=settings.flag("strip_accents"),
            split_chinese=settings.flag("tokenize_chinese_chars") is not False,
            special_tokens=settings.special_tokens(),
        )


def _share_of_capitals(pieces: Iterable[str], settings: _Settings) -> float:
    """Of the pieces that have case, markers aside, the share that lower-cased text could never match."""
    special = settings.special_tokens().values()
    texts = (piece for piece in pieces if piece not in special and not MARKER.fullmatch(piece))
    cased = [piece for piece in texts if piece.lower() != piece.upper()]
    return sum(piece != piece.lower() for piece in cased) / max(len(cased), 1)


def _read_pieces(path: Path) -> list[str]:
    """One piece a line, or Paddle's form: a piece, a tab and its id."""
    # Not splitlines(): BERT's Chinese vocabulary has U+2028 as a piece.
    lines = [line.removesuffix("\r") for line in _read_text(path).rstrip("\r\n").split("\n")]
    if not _NUMBERED_LINE.fullmatch(lines[0]):
        return [line.rstrip(" \t") for line in lines]
    numbered = []
    for number, line in enumerate(lines, 1):
        if not (match := _NUMBERED_LINE.fullmatch(line.rstrip(" "))):
            raise FileError(path, "expected a token, a tab and an id, as on line 1", number)
        numbered.append((int(match[2]), match[1]))
    return _in_order(path, numbered)


def _pipeline_pieces(path: Path, pipeline: dict[str, Any]) -> list[str]:
    model = _section(pipeline, "model")
    # Early files leave out the model's type.
    kind = model.get("type", "WordPiece" if "max_input_chars_per_word" in model else "unknown")
    if kind != "WordPiece":
        raise FileError(
            path, f"its model is {kind}; only WordPiece can be read from this file. Add {MODEL_FILE}."
        )
    steps = [_section(pipeline, step).get("type") for step in ("normalizer", "pre_tokenizer")]
    if (
        steps != ["BertNormalizer", "BertPreTokenizer"]
        or model.get("continuing_subword_prefix") != CONTINUATION
    ):
        raise FileError(path, "it does not clean and split text as BERT does, which is not supported")
    ids = _section(model, "vocab")
    if not all(isinstance(index, int) and "\n" not in piece for piece, index in ids.items()):
        raise FileError(path, "its vocabulary must map tokens of one line to whole numbers")
    return _in_order(path, [(index, piece) for piece, index in ids.items()])


def _in_order(path: Path, numbered: list[tuple[int, str]]) -> list[str]:
    numbered = sorted(numbered)
    for expected, (index, piece) in enumerate(numbered):
        if index != expected:
            raise FileError(
                path, f"ids must count up from 0, but {piece!r} has {index} and {expected} is next"
            )
    return [piece for _, piece in numbered]


def _spelling(entry: object) -> str | None:
    """A token is written as a string, or as an object with its options."""
    name = entry.get("content") if isinstance(entry, dict) else entry
    return name if isinstance(name, str) else None


def _section(values: dict[str, Any], name: str) -> dict[str, Any]:
    section = values.get(name)
    return section if isinstance(section, dict) else {}


def _optional_json(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


def _read_text(path: Path) -> str:
    content = read_bytes(path)
    try:
        return content.decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise FileError(path, "is not UTF-8 text", content.count(b"\n", 0, error.start) + 1) from None


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except FileError:
        raise
    except UserError as error:
        raise FileError(path, str(error)) from None
