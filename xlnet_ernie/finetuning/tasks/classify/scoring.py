"""A classifier's scores. Targets are class numbers [N], or for multi-label zeros and ones [N, C]."""

import warnings
from collections.abc import Sequence

import numpy as np

CALIBRATION_BINS = 15
COVERAGE_POINTS = 50


def members_of(classes: int, targets: np.ndarray) -> np.ndarray:
    """[N, C]: 1 where a row has a class."""
    return targets if targets.ndim == 2 else (targets[:, None] == np.arange(classes)).astype(np.float32)


def overall(true: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    from sklearn import metrics

    multi_label = true.ndim == 2
    # A label that is neither in the file nor predicted has no F1.
    seen = np.flatnonzero((true | predicted).any(axis=0)) if multi_label else None
    averages = {"f1": "macro"} | ({"micro_f1": "micro"} if multi_label else {})
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about a file with one class
        more = {
            name: metrics.f1_score(true, predicted, labels=seen, average=x) for name, x in averages.items()
        }
        accuracy = metrics.accuracy_score(true, predicted)
        if not multi_label:
            more["balanced_accuracy"] = metrics.balanced_accuracy_score(true, predicted)
        mcc = metrics.matthews_corrcoef(true.ravel(), predicted.ravel())
    return {name: float(np.nan_to_num(x)) for name, x in {"accuracy": accuracy, **more, "mcc": mcc}.items()}


def by_class(true: np.ndarray, predicted: np.ndarray, labels: Sequence[str]) -> dict[str, dict[str, float]]:
    """A fraction of nothing is 0."""
    from sklearn.metrics import precision_recall_fscore_support

    columns = precision_recall_fscore_support(true, predicted, labels=range(len(labels)), zero_division=0)
    return {
        label: {"precision": float(precision), "recall": float(recall), "f1": float(f1), "rows": int(rows)}
        for label, precision, recall, f1, rows in zip(labels, *columns, strict=True)
    }


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """How far confidence lies from accuracy in bins of equal width, on average over the rows."""
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, confidence.astype(float) - right)).sum() / len(right))


def coverage(confidence: np.ndarray, right: np.ndarray) -> list[tuple[float, float, float]]:
    """For some thresholds, the highest first: the share of rows that reach it, their accuracy, and itself."""
    shares = np.linspace(1, 0, COVERAGE_POINTS + 1)[1:]
    thresholds = np.unique(np.quantile(confidence, shares, method="lower"))[::-1]
    kept = [(confidence >= threshold, float(threshold)) for threshold in thresholds]
    return [(float(rows.mean()), float(right[rows].mean()), threshold) for rows, threshold in kept]
