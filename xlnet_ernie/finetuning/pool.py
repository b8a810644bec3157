"""The unlabelled texts of a fine-tuning run: a sample of bounded size, which the tokenizer can spell."""

import logging
from collections.abc import Iterable, Sequence

import numpy as np

from xlnet_ernie.data.corpora.pool import sample_texts
from xlnet_ernie.errors import UserError
from xlnet_ernie.finetuning.head import CHARACTERS_SAMPLED, Head, with_text
from xlnet_ernie.finetuning.self_training import FEWEST_TEXTS
from xlnet_ernie.runtime.signature import Row

log = logging.getLogger(__name__)

MOST_TEXTS = 20_000
MOST_UNKNOWN = 0.2  # of one text's tokens
TEXTS_PER_CALL = 500


def read_pool(
    head: Head,
    sources: Sequence[str],
    labelled: Iterable[Row],
    text: str | None,
    encoding: str | None,
    seed: int,
) -> list[Row]:
    """Texts that are among the `labelled` rows are left out, so that no score is of text that was learnt."""
    without = (with_text(row)["text"] for row in labelled)
    pool = sample_texts(sources, MOST_TEXTS, seed=seed, text=text, encoding=encoding, without=without)
    tokenizer, texts = head.encoder.tokenizer, []
    for start in range(0, len(pool.texts), TEXTS_PER_CALL):
        some = pool.texts[start : start + TEXTS_PER_CALL]
        for each, ids in zip(some, tokenizer.encode([x[:CHARACTERS_SAMPLED] for x in some]), strict=True):
            if len(ids) and np.mean(np.equal(ids, tokenizer.special.unk)) <= max(
                MOST_UNKNOWN, head.max_unknown
            ):
                texts.append(each)

    left_out = {
        "repeat" if pool.repeats == 1 else "repeats": pool.repeats,
        "that are among the labelled rows": pool.excluded,
        "that the vocabulary cannot spell": len(pool.texts) - len(texts),
    }
    reasons = ", ".join(f"{count:,} {why}" for why, count in left_out.items() if count)
    summary = f"{len(texts):,} of {pool.read:,} unlabelled texts" + f" (left out: {reasons})" * bool(reasons)
    if len(texts) < FEWEST_TEXTS:
        raise UserError(f"only {summary} can be used, and --unlabelled needs {FEWEST_TEXTS}")
    log.info("Using %s.", summary)
    return [{"text": each} for each in texts]
