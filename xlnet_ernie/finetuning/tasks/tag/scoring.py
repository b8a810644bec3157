"""Comparing entities by their characters. One is right only if its start, end and type all are."""

from collections.abc import Sequence

from xlnet_ernie.finetuning.model import Mistake
from xlnet_ernie.finetuning.tasks.tag.entities import Span

NO_ENTITY = "(none)"


def entity_metrics(gold: Sequence[Sequence[Span]], found: Sequence[Sequence[Span]]) -> dict[str, float]:
    """Over the entities of all texts together. A fraction of nothing is 0."""
    right = sum(len(set(expected) & set(given)) for expected, given in zip(gold, found, strict=True))
    gold_count, found_count = sum(map(len, gold)), sum(map(len, found))
    return {
        "f1": 2 * right / max(gold_count + found_count, 1),
        "precision": right / max(found_count, 1),
        "recall": right / max(gold_count, 1),
    }


def entity_confusion(gold: Sequence[Span], found: Sequence[Span]) -> list[tuple[str, str]]:
    """The true and the predicted type of every stretch of a text that has either."""
    unpaired = {span[:2]: span[2] for span in found if span not in gold}
    pairs = [(span[2], span[2] if span in found else unpaired.pop(span[:2], NO_ENTITY)) for span in gold]
    return pairs + [(NO_ENTITY, label) for label in unpaired.values()]


def entity_mistake(text: str, gold: Sequence[Span], found: Sequence[Span]) -> Mistake | None:
    """The entities that are missed and those that are wrong. The more of them, the worse."""
    missed, wrong = sorted(set(gold) - set(found)), sorted(set(found) - set(gold))
    if not missed and not wrong:
        return None
    expected, predicted = (
        ", ".join(f"{text[start:end]} ({label})" for start, end, label in spans) or NO_ENTITY
        for spans in (missed, wrong)
    )
    return Mistake(text, expected, predicted, len(missed) + len(wrong))
