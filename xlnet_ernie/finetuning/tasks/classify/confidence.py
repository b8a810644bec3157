"""What tells an app whether to act on an answer: a calibrated confidence, and how familiar the text is."""

from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
import tensorflow as tf
from scipy import optimize, special, stats

from xlnet_ernie.models.weights import Weights
from xlnet_ernie.text.characters import constant

KNOWN_SHARE = 0.95  # of unseen texts of the trained classes
ALIKE_SHARE = 0.99  # of such texts, that self-training keeps
ENOUGH_FOR_A_QUANTILE = 40
FOLDS, LOW_CONFIDENCE = 5, 0.4
PREFIX = "familiar."  # of the stored arrays


class Calibration(NamedTuple):
    """What held-out rows tell about a model, and about another that is trained in the same way."""

    temperature: float
    threshold: float  # the least familiarity of a known text
    untempered_threshold: float  # the same, if the logits are left as they are
    least_likeness: float  # of an unlabelled text that is learnt from: its familiarity at a confidence of 1

    def untempered(self) -> Self:
        return self._replace(temperature=1.0, threshold=self.untempered_threshold)


class Familiarity(NamedTuple):
    """familiarity = exp(-squared distance to the nearest class's mean / variance) * confidence^(1/4).

    The distance finds text of another kind, and the confidence a topic that lies between the classes.
    """

    means: np.ndarray  # [C, D] of each class's summaries
    variance: np.ndarray  # [] of all summaries
    threshold: np.ndarray  # []
    scales: np.ndarray | None = None  # [C] of the variance, once classes have been added

    @classmethod
    def of(cls, states: np.ndarray, members: np.ndarray, threshold: float = 0.0) -> Self:
        """`members` [N, C] is 1 where a row has a class. A class with none gets the mean of all rows."""
        counts = members.sum(axis=0)[:, None]
        means = np.where(counts > 0, members.T @ states / np.maximum(counts, 1), states.mean(axis=0))
        variance = max(states.var(axis=0).sum(), 1e-3 * np.mean(np.sum(states**2, axis=1)), 1e-9)
        return cls._make([*(np.asarray(x, np.float32) for x in (means, variance, threshold)), None])

    @classmethod
    def stored_in(cls, weights: Weights) -> Self | None:
        names = [PREFIX + name for name in cls._fields[:-1]]
        if not all(name in weights for name in names):
            return None
        means, variance, threshold = (np.asarray(weights[name]) for name in names)
        return cls(means, variance.reshape(()), threshold.reshape(()), weights.get(f"{PREFIX}scales"))

    def stored(self) -> Weights:
        return {PREFIX + name: np.atleast_1d(x) for name, x in self._asdict().items() if x is not None}

    def of_classes(self, places: list[int]) -> Self:
        return self._replace(
            means=self.means[places], scales=None if self.scales is None else self.scales[places]
        )

    def with_classes(self, added: np.ndarray, states: np.ndarray, members: np.ndarray) -> Self:
        """The `added` ones [C] get means, and a variance so wide that their texts reach the threshold too.

        The encoder has not drawn their texts together, as it has those of the classes that it was trained on.
        """
        means, counts = (
            np.where(added[:, None], self.of(states, members).means, self.means),
            members.sum(axis=0),
        )
        rows, classes = np.nonzero(members * (added & (counts > 1)))
        # To the mean of its class's other rows, as an unseen text would be.
        gaps = (states[rows] - means[classes]) * (counts / np.maximum(counts - 1, 1))[classes, None]
        least = lower_bound(np.exp(-np.sum(gaps**2, axis=1, dtype=float) / self.variance))
        wanted = min(self.threshold / LOW_CONFIDENCE**0.25, 0.95)
        scale = max(np.log(least) / np.log(wanted), 1) if least and wanted else 1
        scales = np.where(added, scale, 1 if self.scales is None else self.scales)
        return self._replace(means=means, scales=scales.astype(np.float32))

    def __call__(self, states: tf.Tensor, confidence: tf.Tensor | float) -> tf.Tensor:
        """[B], from 0 to 1."""
        centre = self.means.mean(axis=0)  # states may share a large offset, which would cost precision
        states, means = states - centre, self.means - centre
        squares = tf.reduce_sum(states**2, axis=1, keepdims=True) + np.sum(means**2, axis=1)
        squares -= 2 * tf.matmul(states, _table(means.T.astype(np.float32).tobytes(), len(means)))
        distances = tf.nn.relu(
            tf.reduce_min(squares if self.scales is None else squares / self.scales, axis=1)
        )
        return tf.exp(-distances / self.variance) * tf.cast(confidence, tf.float32) ** 0.25


def calibrated(
    familiarity: Familiarity | None,
    states: np.ndarray,
    logits: np.ndarray,
    members: np.ndarray,
    weights: np.ndarray,
    multi_label: bool,
) -> Calibration:
    """From held-out rows."""
    temperature = fit_temperature(logits, members, weights, multi_label)
    if familiarity is None:
        return Calibration(temperature, 0.0, 0.0, 0.0)
    confidences = (probabilities_of(logits / x, multi_label).max(axis=1) for x in (temperature, 1))
    tempered, untempered = (lower_bound(familiarity(states, x).numpy()) for x in confidences)
    return Calibration(
        temperature, tempered, untempered, lower_bound(familiarity(states, 1.0).numpy(), ALIKE_SHARE)
    )


def cross_validated(states: np.ndarray, members: np.ndarray, seed: int) -> float:
    """A threshold of familiarity from the training rows alone, on the frozen encoder, where they are unseen.

    Each row is measured against the means of the other folds. The confidence is taken to be the least that
    a right answer commonly has, so the threshold errs towards `known`.
    """
    folds = np.random.default_rng(seed).permutation(len(states)) % FOLDS
    found = [
        Familiarity.of(states[folds != fold], members[folds != fold])(states[folds == fold], LOW_CONFIDENCE)
        for fold in range(FOLDS if len(states) >= 2 * FOLDS else 0)
    ]
    return lower_bound(np.concatenate([[], *found]))


def probabilities_of(logits: np.ndarray, multi_label: bool) -> np.ndarray:
    return special.expit(logits) if multi_label else special.softmax(logits, axis=1)


def fit_temperature(logits: np.ndarray, members: np.ndarray, weights: np.ndarray, multi_label: bool) -> float:
    """What to divide the logits by, so that the likeliest label is right as often as its probability says.

    As in Platt's scaling, the outcomes are not quite 0 and 1: a few rows that are all right prove little.
    """
    right = members[np.arange(len(logits)), logits.argmax(axis=1)]
    outcomes = (right * len(right) + 1) / (len(right) + 2)

    def loss(log_temperature: float) -> float:
        confidence = probabilities_of(logits.astype(float) / np.exp(log_temperature), multi_label).max(axis=1)
        surprise = -np.log(np.clip([confidence, 1 - confidence], 1e-12, 1))
        by_row = outcomes * surprise[0] + (1 - outcomes) * surprise[1]
        return len(right) * np.average(by_row, weights=weights) + log_temperature**2  # and 1 is likeliest

    return float(np.exp(optimize.minimize_scalar(loss, bounds=(-3, 3), method="bounded").x))


def lower_bound(values: np.ndarray, share: float = KNOWN_SHARE) -> float:
    """What about `share` of further positive values will reach. Few are taken to be log-normal."""
    if len(values) >= ENOUGH_FOR_A_QUANTILE:
        return float(np.quantile(values, 1 - share, method="weibull"))
    if len(values) < 3:
        return 0.0
    logs = np.log(np.maximum(values, 1e-30))
    margin = stats.t.ppf(share, len(logs) - 1) * logs.std(ddof=1) * np.sqrt(1 + 1 / len(logs))
    return float(np.exp(logs.mean() - margin))


@lru_cache(maxsize=64)
def _table(content: bytes, columns: int) -> tf.Tensor:
    """One tensor for every signature that reads it, so that an export stores it once."""
    return constant(np.frombuffer(content, np.float32).reshape(-1, columns), tf.float32)
