"""Which texts to label next: those that are like many others, and like none that is labelled or picked.

That is greedy facility location on the cosines of centred embeddings. A classifier first narrows the
pool to the texts that it is least sure of, so only those are encoded a second time.
"""

import logging
from collections.abc import Sequence
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any

import numpy as np

from xlnet_ernie.errors import UserError
from xlnet_ernie.progress import Progress
from xlnet_ernie.text.coverage import MAX_UNKNOWN

if TYPE_CHECKING:
    from xlnet_ernie.runtime.encoder import TextEncoder

log = logging.getLogger(__name__)

POOL_TEXTS = 10_000  # the cosines of every two take 400 MB
LABELLED_TEXTS = 5000  # more are kept out of the pool, but not embedded
DOUBTFUL_SHARE = 0.25  # of the pool, or more if that leaves under `DOUBTFUL_PER_PICK`
DOUBTFUL_PER_PICK = 5
TEXTS_PER_CALL = 256


def suggest_texts(
    model: "TextEncoder", texts: Sequence[str], count: int, labelled: Sequence[str] = ()
) -> list[dict[str, Any]]:
    """Up to `count` rows, the most useful first, each with a `text` and an empty `label`.

    A classifier adds its `guess`. The `label` keeps a reader of these rows from taking that for one.
    """
    if (inputs := model.signatures()["serving_default"].inputs) != ("text",):
        raise UserError(
            f"suggest picks single texts, and this model reads {' and '.join(inputs)}. "
            "Give a model of single texts, or the encoder that this one started from."
        )
    _warn_if_unreadable(model, texts)
    places, about = np.arange(len(texts)), model.description()
    probabilities = None
    if about.get("task") == "classify":
        probabilities = _outputs(model, "serving_default", "probabilities", texts, "Classifying")
        multi_label = "selected" in model.answer("serving_default", text=texts[:1])
        places = most_doubtful(probabilities, count, multi_label)
    covered = labelled[:: len(labelled) // LABELLED_TEXTS + 1]
    vectors = _outputs(
        model, "embed", "embedding", [*(texts[int(at)] for at in places), *covered], "Embedding"
    )
    rows: list[dict[str, Any]] = []
    for at in places[most_typical(vectors[: len(places)], count, vectors[len(places) :])]:
        rows.append({"text": texts[at], "label": None})
        if probabilities is not None:
            best = probabilities[at].argmax()
            chance = round(float(probabilities[at, best]), 4)
            rows[-1] |= {"guess": about["labels"][best], "guess_probability": chance}
    return rows


def most_doubtful(probabilities: np.ndarray, count: int, multi_label: bool = False) -> np.ndarray:
    """The rows to pick `count` from: the two likeliest classes are closest, or one label is nearest even."""
    if multi_label:
        margins = np.abs(probabilities - 0.5).min(axis=1)
    else:
        margins = np.ptp(np.sort(probabilities, axis=1)[:, -2:], axis=1)
    size = max(DOUBTFUL_PER_PICK * count, int(DOUBTFUL_SHARE * len(margins)))
    return np.argsort(margins, kind="stable")[:size]


def most_typical(vectors: np.ndarray, count: int, labelled: np.ndarray) -> list[int]:
    """Rows of `vectors` [N, D]. Each most raises the sum of every row's cosine to its nearest known one."""
    centre = vectors.mean(axis=0)
    points = _unit(vectors - centre)
    nearest = (points @ _unit(labelled - centre).T).max(axis=1, initial=0)
    cosines = points @ points.T
    # A row's gain only falls, so its last one is a bound, and few rows need a second look.
    bounds = [(-np.inf, row) for row in range(len(points))]
    picked: list[int] = []
    while bounds and len(picked) < count:
        _, row = heappop(bounds)
        gain = float(np.maximum(cosines[row] - nearest, 0).sum())
        if bounds and gain < -bounds[0][0]:
            heappush(bounds, (-gain, row))
        else:
            picked.append(row)
            nearest = np.maximum(nearest, cosines[row])
    return picked


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def _outputs(model: "TextEncoder", signature: str, name: str, texts: Sequence[str], title: str) -> np.ndarray:
    parts, rows = [], [{"text": text} for text in texts]
    with Progress(title, len(texts), "texts") as progress, model.answering(signature, rows):
        for start in range(0, len(texts), TEXTS_PER_CALL):
            parts.append(model.answer(signature, text=texts[start : start + TEXTS_PER_CALL])[name])
            progress.advance(len(parts[-1]))
    return np.concatenate(parts)


def _warn_if_unreadable(model: "TextEncoder", texts: Sequence[str]) -> None:
    ids = np.concatenate(model.tokenizer.encode(texts[:TEXTS_PER_CALL]))
    if (share := np.sum(ids == model.tokenizer.special.unk) / max(len(ids), 1)) > MAX_UNKNOWN:
        advice = "A model of the texts' language will pick better ones."
        log.warning("%.0f%% of the tokens are unknown to the model's vocabulary. %s", 100 * share, advice)
