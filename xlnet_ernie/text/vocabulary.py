"""Training a SentencePiece vocabulary from a corpus.

SentencePiece is given a list of words with their counts, not running text. That is several times
faster, and it keeps pieces inside words. A sign or a Chinese character is a word by itself, so no piece
runs across a place where an entity could begin or end.
"""

import io
import random
import re
import string
import tempfile
import unicodedata
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from pathlib import Path

import sentencepiece
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from xlnet_ernie.errors import UserError
from xlnet_ernie.text.tokenizer import Tokenizer, to_utf8
from xlnet_ernie.text.unigram import DOUBLED_QUOTE, WORD_START, SentencePieceTokenizer, fold

SMALLEST_VOCABULARY = 32
LARGEST_VOCABULARY = 1_000_000
_CONTROL_SYMBOLS = ["<cls>", "<sep>", "<pad>", "<mask>", "<eod>", "<eop>"]  # ids 3 to 8, as in XLNet
_RESERVED_IDS = 3 + len(_CONTROL_SYMBOLS)
_BYTES = 256
_SMALLEST_WITH_BYTES = 300
_ALWAYS_WITH_BYTES = (
    1000  # a smaller vocabulary does without them if it can hold all of its text's characters
)
_MODEL_RULES = "nmt_nfkc"
_SAMPLE_BYTES_PER_PIECE = 2000
_WORDS_PER_PIECE = 10
_CANDIDATES_PER_PIECE = 10
_LONGEST_PIECE = 16
_SCORE_STEP = 1 / 64
_PASSAGE = 4096  # characters; longer lines are sampled in parts
_CHARACTER_COVERAGE = 0.9999
_ALPHABET_SHARE = 0.7  # single characters may take this much of the vocabulary
# The letters, marks and digits of scripts that put spaces between words: Latin to Sinhala, and extensions.
_LETTERS = "".join(
    character
    for character in map(chr, chain(range(0xE00), range(0x10A0, 0x1100), range(0x1D00, 0x2000)))
    if unicodedata.category(character)[0] in "LMN"
)
# Chinese rarely follows a space, and has one spelling wherever it stands: the word marker stays apart.
_WORD = re.compile(f"{WORD_START}?(?:[{_LETTERS}]{{1,48}}|[!-~\u2010-\u205e])|.")


def train_tokenizer(
    sentences: Iterable[str], vocab_size: int, *, lowercase: bool = True, spell: Iterable[str] = ()
) -> Tokenizer:
    """A unigram tokenizer of at most `vocab_size` pieces. The same sentences give the same one.

    No character of `sentences`, or of the further texts in `spell`, is unknown to it.
    """
    if not SMALLEST_VOCABULARY <= vocab_size <= LARGEST_VOCABULARY:
        raise UserError(
            f"The vocabulary size must be between {SMALLEST_VOCABULARY} and {LARGEST_VOCABULARY:,}, "
            f"not {vocab_size:,}."
        )
    small = vocab_size < _ALWAYS_WITH_BYTES
    needed: set[str] = set()
    if small:
        sentences = _noting_characters(sentences, needed, lowercase)
    effort = min(max(vocab_size, 8000), 64000)
    words = _count_words(_sample(sentences, effort * _SAMPLE_BYTES_PER_PIECE), lowercase)
    if not words:
        raise UserError("There is no text to train a vocabulary on.")
    if small:
        deque(_noting_characters(spell, needed, lowercase), maxlen=0)
    with_bytes = not small or len(needed) > vocab_size - _RESERVED_IDS
    if with_bytes and vocab_size < _SMALLEST_WITH_BYTES:
        enough = min(len(needed) + _RESERVED_IDS, _SMALLEST_WITH_BYTES)
        raise UserError(
            f"A vocabulary of {vocab_size} pieces cannot spell the {len(needed):,} different characters of "
            f"this text. Raise --vocab-size to {enough} or more."
        )

    room = vocab_size - _RESERVED_IDS - _BYTES * with_bytes
    characters = _count_characters(words)
    alphabet = _choose_alphabet(characters, int(room * _ALPHABET_SHARE))
    missing = [] if with_bytes else sorted(needed - set(alphabet))
    letters = string.ascii_lowercase if lowercase else string.ascii_letters
    for character in letters + string.digits + string.punctuation:
        if character not in alphabet + missing and len(alphabet) + len(missing) < room * _ALPHABET_SHARE:
            alphabet.append(character)
    counts = _spelled_with(alphabet, words.most_common(effort * _WORDS_PER_PIECE))
    proto = _train(counts, vocab_size - len(missing), with_bytes)
    _fill(proto, [*missing, *(character for character, _ in characters.most_common())], vocab_size)
    return SentencePieceTokenizer(proto.SerializeToString(), lowercase=lowercase, strip_accents=False)


def _noting_characters(texts: Iterable[str], seen: set[str], lowercase: bool) -> Iterator[str]:
    for text in texts:
        seen.update(_normalize(to_utf8(text).decode(), lowercase))
        yield text


def _sample(sentences: Iterable[str], budget: int) -> list[bytes]:
    """An even sample of at most `budget` bytes, in one pass."""
    rng = random.Random(0)
    kept: list[tuple[float, bytes]] = []
    rate, size = 1.0, 0
    for sentence in sentences:
        for start in range(0, len(sentence), _PASSAGE):
            if (draw := rng.random()) < rate:
                kept.append((draw, to_utf8(sentence[start : start + _PASSAGE])))
                size += len(kept[-1][1])
            while size > budget:
                rate *= 0.8
                kept = [entry for entry in kept if entry[0] < rate]
                size = sum(len(passage) for _, passage in kept)
    return [passage for _, passage in kept]


def _count_words(passages: list[bytes], lowercase: bool) -> Counter[str]:
    """Normalised words. Those that follow a space begin with the word marker."""
    chunks: Counter[str] = Counter()
    for passage in passages:
        chunks.update(passage.decode().split())
    words: Counter[str] = Counter()
    for chunk, count in chunks.items():
        for word in _WORD.findall(_normalize(chunk, lowercase)):
            words[word] += count
    return words


def _normalize(text: str, lowercase: bool) -> str:
    folded = fold(re.sub(DOUBLED_QUOTE, '"', text), lowercase=lowercase, strip_accents=False)
    return _normalizer().normalize(" ".join(folded.replace("\0", " ").split()))


@cache
def _normalizer() -> sentencepiece.SentencePieceNormalizer:
    return sentencepiece.SentencePieceNormalizer(
        rule_name=_MODEL_RULES, add_dummy_prefix=True, escape_whitespaces=True, remove_extra_whitespaces=True
    )


def _count_characters(words: Counter[str]) -> Counter[str]:
    characters: Counter[str] = Counter()
    for word, count in words.items():
        for character in word:
            characters[character] += count
    del characters[WORD_START], characters["▅"]  # the second is SentencePiece's sign for an unknown character
    return characters


def _choose_alphabet(characters: Counter[str], room: int) -> list[str]:
    """The word marker and the commonest characters."""
    alphabet, uncovered = [WORD_START], characters.total()
    allowed = uncovered * (1 - _CHARACTER_COVERAGE)
    for character, count in characters.most_common(room - 1):
        if uncovered <= allowed:
            break
        alphabet.append(character)
        uncovered -= count
    return alphabet


def _spelled_with(alphabet: list[str], words: list[tuple[str, int]]) -> Counter[str]:
    """The words, broken at characters outside the alphabet. Every character of it occurs."""
    known = re.compile(f"[{re.escape(''.join(alphabet))}]+")
    counts = Counter(alphabet)
    for word, count in words:
        for part in known.findall(word):
            counts[part] += count
    return counts


def _candidates(counts: Counter[str], limit: int) -> list[tuple[str, int]]:
    """Where training starts: the beginnings and endings of words that cover the most text.

    SentencePiece's own search ignores the counts, and misses a word that is part of no other.
    """
    covered: Counter[str] = Counter()
    for word, count in counts.items():
        for length in range(2, min(len(word), _LONGEST_PIECE) + 1):
            covered[word[:length]] += count * length
            if length < len(word):
                covered[word[-length:]] += count * length
    return covered.most_common(limit)


def _train(counts: Counter[str], vocab_size: int, with_bytes: bool) -> ModelProto:
    written = io.BytesIO()
    with tempfile.TemporaryDirectory() as scratch:
        seeds = Path(scratch, "seeds.tsv")
        candidates = _candidates(counts, vocab_size * _CANDIDATES_PER_PIECE)
        seeds.write_bytes("".join(f"{piece}\t{size}\n" for piece, size in candidates).encode())
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(f"{word.replace(WORD_START, ' ')}\t{n}" for word, n in sorted(counts.items())),
            input_format="tsv",
            seed_sentencepieces_file=str(seeds),
            model_writer=written,
            vocab_size=vocab_size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            byte_fallback=with_bytes,
            control_symbols=_CONTROL_SYMBOLS,
            normalization_rule_name=_MODEL_RULES,
            add_dummy_prefix=False,  # the words carry their own markers
            remove_extra_whitespaces=False,
            num_threads=1,  # the order of floating-point sums must not depend on the machine
            minloglevel=2,
        )
    proto = ModelProto.FromString(written.getvalue())
    proto.trainer_spec.ClearField("seed_sentencepieces_file")
    proto.normalizer_spec.add_dummy_prefix = proto.normalizer_spec.remove_extra_whitespaces = True
    # Rounded scores add up exactly, so every implementation breaks a tie ("z zz" or "zz z") the same way.
    for piece in proto.pieces:
        piece.score = round(piece.score / _SCORE_STEP) * _SCORE_STEP
    return proto


def _fill(proto: ModelProto, characters: list[str], vocab_size: int) -> None:
    """Give the ids that are left over to the first of `characters` that have none."""
    held, rarest = {piece.piece for piece in proto.pieces}, min(piece.score for piece in proto.pieces)
    others = [character for character in dict.fromkeys(characters) if character not in held]
    for character in others[: vocab_size - len(proto.pieces)]:
        proto.pieces.add(piece=character, score=rarest)
