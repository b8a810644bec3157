"""Whether a vocabulary can spell the text that a model is about to be trained on."""

import logging

from xlnet_ernie.errors import UserError

log = logging.getLogger(__name__)

MAX_UNKNOWN = 0.1


def check_unknown_share(unknown: int, tokens: int, limit: float = MAX_UNKNOWN) -> None:
    """Say what share of the tokens is the unknown token, and stop if it is above `limit`."""
    share = unknown / max(tokens, 1)
    if share > limit:
        raise UserError(
            f"{share:.0%} of this text's tokens are unknown to the model's vocabulary, so it cannot read the "
            "text. Start from a model of the text's language, such as google-bert/bert-base-chinese for "
            f"Chinese. To train anyway, raise --max-unknown (in Python, max_unknown) from {limit:g}."
        )
    log.info("Unknown tokens: %.2f%% of the text.", 100 * share)
