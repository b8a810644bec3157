"""Small random corpora, and tokenizers under which tokens can be read back as text."""

import json
import random
import string
from functools import cache
from itertools import pairwise

from xlnet_ernie.corpus.prepare import prepare_files
from xlnet_ernie.corpus.raw import RawFiles
from xlnet_ernie.text.vocabulary import train_tokenizer
from xlnet_ernie.text.wordpiece import WordPieceTokenizer

WORDS = ["river", "stone", "market", "winter", "follows", "builds", "quiet", "green", "under", "the"]
CHINESE = "我们在北京大学学习自然语言处理。他喜欢上海的天气，这是画蛇添足！"


def random_documents(count, seed=0):
    """Documents as lists of paragraphs, which are lists of sentences."""
    rng = random.Random(seed)

    def sentence():
        return " ".join(rng.choices(WORDS, k=rng.randint(5, 9))).capitalize() + "."

    return [
        [[sentence() for _ in range(rng.randint(1, 4))] for _ in range(rng.randint(1, 3))]
        for _ in range(count)
    ]


def write_corpus(path, documents, titles=None):
    rows = [{"text": "\n".join(map(" ".join, document))} for document in documents]
    for number, title in (titles or {}).items():
        rows[number]["title"] = title
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def prepare(sources, out, tokenizer=None, vocab_size=8000, lexicon=None, overwrite=False):
    return prepare_files(RawFiles(sources, lexicon), out, tokenizer, vocab_size, overwrite)


@cache
def wordpiece(lowercase=True):
    """It spells every word letter by letter."""
    letters = string.ascii_letters + string.digits
    singles = [*letters, *string.punctuation, *sorted(set(CHINESE))]
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *singles, *(f"##{letter}" for letter in letters)]
    return WordPieceTokenizer(pieces, lowercase=lowercase)


@cache
def sentencepiece():
    """It spells a word outside `WORDS` with a lone "▁" and then letters."""
    sentences = [text for document in random_documents(30) for paragraph in document for text in paragraph]
    return train_tokenizer([*sentences, *[CHINESE] * 20], 300)


def spell(tokenizer, ids):
    return "".join(tokenizer.pieces[index].removeprefix("##").replace("▁", "") for index in ids)


def squeezed(documents):
    return [[[text.lower().replace(" ", "") for text in part] for part in document] for document in documents]


def read_back(split, tokenizer):
    """A split in the form of `squeezed`."""
    sentences = [spell(tokenizer, split.tokens(a, b)[0]) for a, b in pairwise(split.sentence_starts)]
    return [
        [sentences[a:b] for a, b in pairwise(split.paragraph_starts) if first <= a < stop]
        for first, stop in pairwise(split.document_starts)
    ]
