"""Training a SentencePiece vocabulary from a corpus.

SentencePiece is given a list of words with their counts, not running text. That is several times
faster, and it keeps pieces inside Chinese words, which have no spaces between them.
"""

import io
import random
import re
import string
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import rjieba
import sentencepiece
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from xlnet_ernie.errors import UserError
from xlnet_ernie.text.tokenizer import Tokenizer, to_utf8
from xlnet_ernie.text.unigram import DOUBLED_QUOTE, WORD_START, SentencePieceTokenizer, fold

SMALLEST_VOCABULARY = 32
LARGEST_VOCABULARY = 1_000_000
_CONTROL_SYMBOLS = ["<cls>", "<sep>", "<pad>", "<mask>", "<eod>", "<eop>"]  # ids 3 to 8, as in XLNet
_RESERVED_IDS = 3 + len(_CONTROL_SYMBOLS)
_MODEL_RULES = "nmt_nfkc"
_SAMPLE_BYTES_PER_PIECE = 2000
_WORDS_PER_PIECE = 10
_CANDIDATES_PER_PIECE = 10
_LONGEST_PIECE = 16
_SCORE_STEP = 1 / 64
_PASSAGE = 4096  # characters; longer lines are sampled in parts
_CHARACTER_COVERAGE = 0.9999
_ALPHABET_SHARE = 0.7  # single characters may take this much of the vocabulary
_HAN = "\u3400-\u9fff\U00020000-\U0003ffff"
_SIGNS = r"!-+\--@\[-`{-~" + "\u2010-\u205e\u3001-\u3020"  # digits and punctuation, but not the comma
_IDEOGRAPH = re.compile(f"[{_HAN}]")
# A comma stands alone, so that no piece ever needs XLNet's digit-comma rule.
_STRETCH = re.compile(
    f"{WORD_START}?(?:[{_HAN}]+|,|[{_SIGNS}]{{1,48}}|[^{_HAN},{_SIGNS}{WORD_START}]{{1,48}})"
)


def train_tokenizer(sentences: Iterable[str], vocab_size: int, *, lowercase: bool = True) -> Tokenizer:
    """A unigram tokenizer of at most `vocab_size` pieces. The same sentences give the same one."""
    if not SMALLEST_VOCABULARY <= vocab_size <= LARGEST_VOCABULARY:
        raise UserError(
            f"The vocabulary size must be between {SMALLEST_VOCABULARY} and {LARGEST_VOCABULARY:,}, "
            f"not {vocab_size:,}."
        )
    effort = min(max(vocab_size, 8000), 64000)
    words = _count_words(_sample(sentences, effort * _SAMPLE_BYTES_PER_PIECE), lowercase)
    if not words:
        raise UserError("There is no text to train a vocabulary on.")
    alphabet = _choose_alphabet(words, int((vocab_size - _RESERVED_IDS) * _ALPHABET_SHARE), lowercase)
    counts = _spelled_with(alphabet, words.most_common(effort * _WORDS_PER_PIECE))
    return SentencePieceTokenizer(_train(counts, vocab_size), lowercase=lowercase)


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
    normalizer = sentencepiece.SentencePieceNormalizer(
        rule_name=_MODEL_RULES, add_dummy_prefix=True, escape_whitespaces=True, remove_extra_whitespaces=True
    )
    words: Counter[str] = Counter()
    for chunk, count in chunks.items():
        folded = fold(re.sub(DOUBLED_QUOTE, '"', chunk), lowercase=lowercase, strip_accents=True)
        for word in _words_of(normalizer.normalize(folded.replace("\0", " "))):
            words[word] += count
    return words


def _words_of(text: str) -> Iterator[str]:
    for stretch in _STRETCH.findall(text):
        if _IDEOGRAPH.match(stretch[-1]):
            # Chinese words rarely follow a space, and should have one spelling wherever they stand.
            if stretch.startswith(WORD_START):
                yield WORD_START
            yield from rjieba.cut(stretch.removeprefix(WORD_START))
        else:
            yield stretch


def _choose_alphabet(words: Counter[str], room: int, lowercase: bool) -> dict[str, int]:
    """The commonest characters with their counts, and then the rest of ASCII where there is room."""
    characters: Counter[str] = Counter()
    for word, count in words.items():
        for character in word:
            characters[character] += count
    del characters["▅"]  # SentencePiece's own sign for an unknown character
    alphabet = {WORD_START: characters.pop(WORD_START, 1)}
    uncovered = characters.total()
    allowed = uncovered * (1 - _CHARACTER_COVERAGE)
    for character, count in characters.most_common(room - 1):
        if uncovered <= allowed:
            break
        alphabet[character] = count
        uncovered -= count
    letters = string.ascii_lowercase if lowercase else string.ascii_letters
    for character in letters + string.digits + string.punctuation:
        if len(alphabet) < room:
            alphabet.setdefault(character, max(characters[character], 1))
    return alphabet


def _spelled_with(alphabet: dict[str, int], words: list[tuple[str, int]]) -> Counter[str]:
    """The words, broken at characters outside the alphabet. Every character of it occurs."""
    known = re.compile(f"[{re.escape(''.join(alphabet))}]+")
    counts = Counter(dict.fromkeys(alphabet, 1))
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


def _train(counts: Counter[str], vocab_size: int) -> bytes:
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
    return proto.SerializeToString()
