"""Questions without an answer, made from those with one, so that a model does not unlearn abstaining."""

import math
import random
from collections.abc import Sequence

from xlnet_ernie.data.repeats import normalised
from xlnet_ernie.finetuning.tasks.qa.targets import Place

ENOUGH = 0.1  # the share of a dataset's own questions without an answer at which none are made
_TRIES = 10


def unanswerable(
    questions: Sequence[str], contexts: Sequence[str], places: Sequence[Place], seed: int
) -> list[tuple[str, str]]:
    """A third of the answered questions, each with a context that lacks its answer.

    That is another's, unless the same question is asked of it. Failing that, it is a part of its own.
    """
    answered = [(row, place) for row, place in enumerate(places) if place]
    if len(places) - len(answered) >= ENOUGH * len(places):
        return []
    rng, made = random.Random(seed), []
    asked = list(map(normalised, questions))
    plain = {context: normalised(context) for context in set(contexts)}
    pairs = {(question, plain[context]) for question, context in zip(asked, contexts, strict=True)}
    for row, (start, end) in rng.sample(answered, math.ceil(len(answered) / 3)):
        own = contexts[row]
        answer = normalised(own[start:end])
        others = [
            other for other in rng.choices(contexts, k=_TRIES) if (asked[row], plain[other]) not in pairs
        ]
        sides = sorted([own[:start], own[end:]], key=len, reverse=True)
        lacking = (context for context in (*others, *sides) if answer not in normalised(context))
        if context := next(lacking, ""):
            made.append((questions[row], context))
    return made
