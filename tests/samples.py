"""Very small models and data, for tests of whole paths."""

import random

from tests.corpus.samples import sentencepiece, wordpiece
from tests.models.toy import randomize
from xlnet_ernie.checkpoints.checkpoint import Checkpoint
from xlnet_ernie.config import EncoderConfig
from xlnet_ernie.models.weights import build_backbone, get_weights

ENCODER = {"layers": 2, "width": 16, "heads": 2, "feed_forward": 24}
RECIPE = {"size": "tiny", "encoder": ENCODER, "length": 20, "batch_size": 3, "held_out_rows": 16}
TEXTS = [
    "the quiet river",
    "",
    "我们在北京大学学习。",
    "Stone builds under the green winter market " * 9,
    "a",
]


def checkpoint(backbone="xlnet", large_weights=True, **changes):
    tokenizer = sentencepiece() if backbone == "xlnet" else wordpiece()
    config = EncoderConfig.of_size(backbone, "tiny", tokenizer.vocab_size, **ENCODER, **changes)
    model = build_backbone(config)
    return Checkpoint(config, tokenizer, get_weights(randomize(model) if large_weights else model))


def labelled(count, seed=0):
    """Texts, and labels that one word in each decides."""
    rng = random.Random(seed)
    keys = {"river": "water", "stone": "岩石", "winter": "season"}
    rows = []
    for _ in range(count):
        words = [key := rng.choice(list(keys)), *rng.choices(["the", "quiet", "green"], k=rng.randint(1, 6))]
        rng.shuffle(words)
        rows.append((" ".join(words), keys[key]))
    return [text for text, _ in rows], [label for _, label in rows]
