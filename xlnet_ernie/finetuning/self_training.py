"""Learning from unlabelled text. The model's own answers are improved, and it learns them from noisy input.

They are improved by label propagation (Zhou et al., 2004) where a task has one vector for a text, and by
aligning and sharpening them (Berthelot et al., 2020).
"""

import logging
from collections.abc import Mapping

import numpy as np
import tensorflow as tf
from scipy import sparse

from xlnet_ernie.text.tokenizer import SpecialIds

log = logging.getLogger(__name__)

FEWEST_TEXTS, LEAST_ALIKE = 20, 0.1  # the second is a share of the pool
NEIGHBOURS = 15
ONE_SIDED = 0.1  # the weight of a link, beside 1 more where both texts choose it
FROM_NEIGHBOURS = 0.85  # the rest of a text's label is its own
SPREADING_STEPS = 20
SHARPNESS = 3
NOISE = 0.1  # the share of tokens that are dropped
LABELLED_SHARE = 0.2  # Labelled rows are repeated until they are about this share of all,
MOST_REPEATS = 20  # or this often.


def enough_alike(alike: int, texts: int) -> bool:
    """Where hardly any texts are like the labelled ones, those few are likely to be there by chance."""
    if alike < min(max(FEWEST_TEXTS, LEAST_ALIKE * texts), texts / 2):
        log.warning("Only %d of %d unlabelled texts are like the labelled ones: none is used.", alike, texts)
        return False
    if alike < texts:
        log.info("%s unlabelled texts are unlike the labelled ones, and are left out.", f"{texts - alike:,}")
    return True


def propagated(states: np.ndarray, probabilities: np.ndarray, trust: np.ndarray) -> np.ndarray:
    """Probabilities [N, C], averaged again and again over the nearest neighbours, weighted by `trust`."""
    from sklearn.neighbors import kneighbors_graph
    from sklearn.preprocessing import normalize

    directions = normalize(states - states.mean(axis=0))
    graph = kneighbors_graph(directions, min(NEIGHBOURS, len(states) - 1), mode="distance")
    graph.data = np.maximum(1 - graph.data**2 / 2, 0) ** 3  # of the cosine
    graph = graph.minimum(graph.T) + ONE_SIDED * (graph + graph.T)
    scale = sparse.diags(np.maximum(np.asarray(graph.sum(axis=1)).ravel(), 1e-12) ** -0.5)
    graph = scale @ graph @ scale
    # The column of ones collects each row's total weight.
    spread = own = np.pad(probabilities, [(0, 0), (0, 1)], constant_values=1) * trust[:, None]
    for _ in range(SPREADING_STEPS):
        spread = FROM_NEIGHBOURS * (graph @ spread) + (1 - FROM_NEIGHBOURS) * own
    return spread[:, :-1] / spread[:, -1:]


def soft_targets(probabilities: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Sharper probabilities [N, C], each row times its highest, so that a doubtful row counts for less.

    The classes' sizes are first moved half way to the `prior`, or a favoured class would grow.
    Going all the way would harm text whose classes are mixed otherwise than the labelled rows'.
    """
    aligned = probabilities * np.sqrt(prior / np.maximum(probabilities.mean(axis=0), 1e-9))
    sharp = (aligned / aligned.max(axis=1, keepdims=True)) ** SHARPNESS
    sharp /= sharp.sum(axis=1, keepdims=True)
    return (sharp * sharp.max(axis=1, keepdims=True)).astype(np.float32)


def mixture(labelled: int, unlabelled: int) -> np.ndarray:
    """The numbers of an epoch's rows, where the labelled ones come first."""
    repeats = np.clip(round(LABELLED_SHARE / (1 - LABELLED_SHARE) * unlabelled / labelled), 1, MOST_REPEATS)
    return np.concatenate([np.tile(np.arange(labelled), repeats), labelled + np.arange(unlabelled)])


def soft_cross_entropy(targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """Of `soft_targets` [B, C]."""
    return -tf.reduce_sum(targets * tf.nn.log_softmax(logits), axis=-1)


def with_tokens_dropped(
    inputs: Mapping[str, tf.Tensor], share: float, special: SpecialIds, seed: int
) -> dict[str, tf.Tensor]:
    """A batch with a random `share` of its words masked like padding. Which, depends on the batch alone."""
    if "window_ids" in inputs:  # a window's tokens must be adjacent
        return dict(inputs)
    ids = inputs["token_ids"]
    digest = tf.reduce_sum(tf.cast(tf.reshape(ids, [-1]), tf.int64) * tf.range(tf.size(ids, tf.int64)))
    kept = tf.random.stateless_uniform(tf.shape(ids), tf.stack([digest, seed])) >= share
    kept |= tf.equal(ids, special.cls) | tf.equal(ids, special.sep)
    return {**inputs, "padding_mask": inputs["padding_mask"] & kept}
