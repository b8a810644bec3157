"""Teaching a classifier rows that lack some of its classes: it grows, is calibrated, and is measured."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from xlnet_ernie.checkpoints.record import Movement
from xlnet_ernie.finetuning.head import FROZEN_ROWS, Outputs
from xlnet_ernie.finetuning.linear import Fit
from xlnet_ernie.finetuning.rows import FEWEST_ROWS
from xlnet_ernie.finetuning.tasks.classify.confidence import fit_temperature
from xlnet_ernie.finetuning.tasks.classify.growing import Growth
from xlnet_ernie.finetuning.tasks.classify.scoring import members_of
from xlnet_ernie.finetuning.tasks.classify.statistics import ClassStatistics
from xlnet_ernie.finetuning.tasks.classify.task import ClassifyHead
from xlnet_ernie.runtime.signature import Row, plain

log = logging.getLogger(__name__)

FOLDS = 3
OVERLAP = 0.1  # the share of an earlier class's rows that another takes, for that to be named
OVERLAPS_NAMED = 5


class Added(NamedTuple):
    movement: Movement
    scored: Sequence[Row]  # the new rows that were answered by a fit to the others
    outputs: Outputs


def add_classes(
    head: ClassifyHead, rows: Sequence[Row], old_rows: Sequence[Row], pool: Sequence[Row], seed: int
) -> Added:
    """Teach `head` the `rows`. It has its new labels already, and its encoder does not change."""
    known, learnt, width = head.known, head.known.learnt, head.encoder.backbone.config.width
    statistics = known.statistics or ClassStatistics.empty(head.units, width)
    start = Fit(*(values * learnt for values in Fit.of(head.out)))
    growth = Growth(start, learnt, statistics, head.multi_label, seed)

    source = head.source_of(every := [*rows, *old_rows])
    places = source.sample(max(FROZEN_ROWS, 2 * head.units), evenly=True)
    # The statistics have counted the rehearsed rows of their classes already.
    counted = members_of(head.units, source.targets).copy()
    counted[len(rows) :, statistics.counts > 0] = 0
    sizes = counted.sum(axis=0)
    states, members = head.summaries(source, places), members_of(head.units, source.targets[places])
    folds = _folds(head, [every[at] for at in places], members, places < len(rows))
    states, members = head.with_names(states, members, ~learnt)
    folds = np.pad(folds, (0, len(states) - len(folds)), constant_values=-1)

    fit = growth.fit(states, members, sizes)
    texts = head.summaries(head.source_of(pool[:FROZEN_ROWS], labelled=False)) if pool else states[:0]
    if pool and (learnt & (statistics.counts == 0)).any():
        growth = growth.with_pool(fit, texts)
        fit = growth.fit(states, members, sizes)
    unseen, held = np.zeros_like(members, np.float32), folds >= 0
    for fold in np.unique(folds[held]):
        inside = folds != fold
        unseen[~inside] = growth.fit(states[inside], members[inside], sizes)(states[~inside])

    temperature = 1.0
    if held.sum() >= FEWEST_ROWS and not head.multi_label:  # These rows speak only for their own classes.
        found = fit_temperature(unseen[held], members[held], np.ones(held.sum()), False)
        temperature = found ** members[held].any(axis=0).mean()
    Fit(*(values / temperature for values in fit)).assign_to(head.out)
    known.statistics = growth.statistics.merged(
        states, np.vstack([counted[places], members[len(places) :]]), sizes
    )
    if known.familiarity:
        known.familiarity = known.familiarity.with_classes(~learnt, states, members)
    known.learnt = np.ones_like(learnt)
    _advise(head.labels, losses := growth.simulated_losses(fit), known.statistics.counts == 0)

    changed = (growth.answers(fit(texts)) != growth.earlier_answers(texts)).any(axis=1)
    movement = Movement(
        head=head.name,
        drop=growth.drop(losses, unseen[held], members[held]),
        changed=float(changed.mean()) if pool else None,
        measured_on=f"simulated rows, {held.sum():,} new rows"
        + f", {len(texts):,} unlabelled texts" * bool(pool),
    )
    outputs = head.outputs(tf.constant(unseen[held] / temperature, tf.float32))
    scored = [every[at] for at in places[held[: len(places)]]]
    return Added(movement, scored, {name: plain(values) for name, values in outputs.items()})


def _folds(head: ClassifyHead, rows: Sequence[Row], members: np.ndarray, is_new: np.ndarray) -> np.ndarray:
    """[N]: each new row's fold, which its repeats share. A row that no fit can spare has -1."""
    order, numbers = np.argsort(members.argmax(axis=1), kind="stable"), dict[object, int]()
    folds = np.empty(len(rows), int)
    folds[order] = [numbers.setdefault(head.split_key(rows[at]), len(numbers)) % FOLDS for at in order]
    for column in members.T > 0:
        if len(set(folds[column])) == 1:
            folds[column] = -1
    return np.where(is_new, folds, -1)


def _advise(labels: Sequence[str], losses: np.ndarray, guessed: np.ndarray) -> None:
    for old in np.argsort(-losses.max(axis=1), kind="stable")[:OVERLAPS_NAMED]:
        if (share := losses[old].max()) > OVERLAP:
            log.warning(
                "%r takes about %.0f%% of the rows of %r. Do they mean the same?",
                *(labels[losses[old].argmax()], 100 * share, labels[old]),
            )
    if guessed.any():
        log.warning(
            "The model keeps no statistics of %d earlier classes, so its weights stand in for them, and the "
            "new classes are given cautiously. It would do better with some earlier rows (--rehearse FILE), "
            "or with texts of those classes (--unlabelled).",
            guessed.sum(),
        )
