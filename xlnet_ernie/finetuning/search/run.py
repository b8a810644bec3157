"""`finetune --task embed`: mine negatives with the untouched model, train, and keep the better of the two."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from statistics import median
from typing import Any, NamedTuple

import keras
import numpy as np
from scipy import stats

from xlnet_ernie.checkpoints.checkpoint import Checkpoint
from xlnet_ernie.checkpoints.folder import write_model
from xlnet_ernie.checkpoints.lineage import data_of, fingerprint
from xlnet_ernie.checkpoints.loading import load_checkpoint
from xlnet_ernie.checkpoints.record import Candidate, FineTuningRecord
from xlnet_ernie.checkpoints.store import State, Store, differences, other_run
from xlnet_ernie.config import Step
from xlnet_ernie.data.beir import corpus_sample, is_beir
from xlnet_ernie.data.columns import AUTO
from xlnet_ernie.data.pairs import open_pairs, read_search_set
from xlnet_ernie.data.repeats import normalised
from xlnet_ernie.data.scores import Scored
from xlnet_ernie.data.search_set import SearchSet
from xlnet_ernie.files import remove_partials
from xlnet_ernie.finetuning import defaults
from xlnet_ernie.finetuning.divergence import StopIfDiverged
from xlnet_ernie.finetuning.losses import loss_curve
from xlnet_ernie.finetuning.output_folder import UNFINISHED
from xlnet_ernie.finetuning.review import Review
from xlnet_ernie.finetuning.rows import set_aside
from xlnet_ernie.finetuning.search.model import SentenceEncoder
from xlnet_ernie.finetuning.search.pairs import Pairs
from xlnet_ernie.finetuning.search.scoring import embedded, query_scores, search_metrics, summary
from xlnet_ernie.finetuning.settings import FineTuningRun
from xlnet_ernie.finetuning.sides import writable
from xlnet_ernie.finetuning.stages import TUNED, Fits, describe
from xlnet_ernie.layers.basic import precision
from xlnet_ernie.training.resuming import Checkpoints, unshared
from xlnet_ernie.training.strategy import choose_strategy

log = logging.getLogger(__name__)

UNTOUCHED, MINED = "untouched", "mined"
# Of a BEIR corpus, so many documents are searched for negatives. A pass over them costs about an epoch.
SEARCHED_PER_PAIR, FEWEST_SEARCHED, MOST_SEARCHED = 6, 1_000, 200_000
VALIDATION_DOCUMENTS = 2_000
LONG_TOKENS, BATCH_OF_LONG = 128, 16  # which keeps a step's memory near that of short texts
Scores = dict[str, np.ndarray]  # each measure, for each validation query


class _Sides(NamedTuple):
    pairs: Pairs
    validation: SearchSet | None  # It chooses between the untouched model and the trained one.
    test: SearchSet | None  # from `--eval`; it chooses nothing
    checksums: dict[str, str]


def finetune_embedding(
    run: FineTuningRun, query_prompt: str | None = None, document_prompt: str | None = None
) -> Review:
    """Train or resume, write the model, and return how it scores. A tiny file may give no metrics."""
    with run.claimed():
        strategy = choose_strategy(run.tpu)
        rows = open_pairs(run.train, run.columns, limit=run.limit).announced()
        sides = _sides(rows, run)
        keras.utils.set_random_seed(run.seed)
        start = load_checkpoint(run.start_from, ["embedding"])
        is_trained, window = start.embedding is not None, run.max_length or _window(start, rows)
        with strategy.scope(), precision(run.precision):
            model = SentenceEncoder.from_pretrained(
                start, max_length=window, query_prompt=query_prompt, document_prompt=document_prompt
            )
        del start
        model.max_unknown = run.max_unknown
        model.check_vocabulary(rows)
        data = data_of("training", list(map(asdict, rows)), [run.train])
        model.backbone.note(Step(action="finetune", tasks=(model.task,), data=(data,)))
        metrics = _train(model, sides, run, is_trained)
        model.replicas.wait_for_all()
    return Review(metrics, [], [])


def _window(start: Checkpoint, rows: Sequence[Scored]) -> int | None:
    """A sentence encoder keeps its own."""
    if start.embedding:
        return None
    texts = [{"text": x} for row in rows for x in (row.text, row.text_pair)]
    limit, longest = start.config.position_limit, defaults.SHORT_WINDOWS[-1]
    return defaults.default_window(texts, start.tokenizer, limit) or min(longest, limit or longest)


def _sides(rows: Sequence[Scored], run: FineTuningRun) -> _Sides:
    others = []
    if is_beir(run.train):
        most = min(max(SEARCHED_PER_PAIR * len(rows), FEWEST_SEARCHED), MOST_SEARCHED)
        others = corpus_sample(run.train, run.columns, most, run.seed)
    whole = SearchSet.of_pairs(rows, others)
    queries, share = list(whole.queries), 0.1 if run.held_out is None else 0.05
    is_aside = set_aside(queries, lambda _: None, lambda _: (), run.seed, share)
    aside = dict.fromkeys(queries[place] for place in np.flatnonzero(is_aside))
    training: list[Scored] = []
    held_out: list[Scored] = []
    for row in rows:
        (held_out if normalised(row.text) in aside else training).append(row)
    if aside:
        counts = f"{len(aside):,} of the {len(queries):,}"
        log.info("%s queries are for validation and are never trained on.", counts)
    else:
        advice = " Pass --eval for scores." * (run.held_out is None)
        log.info("No queries can be spared for validation, so nothing is compared.%s", advice)

    columns = AUTO if run.held_out and is_beir(run.held_out) else run.columns  # they are the training table's
    test = None if run.held_out is None else read_search_set(run.held_out, columns)
    if test and (seen := sum(normalised(text) in whole.queries for text in test.queries.values())):
        log.warning(
            "%s of the %s queries to score are in the training data too.",
            f"{seen:,}",
            f"{len(test.queries):,}",
        )
    checksums = {
        "training rows": fingerprint(list(map(asdict, training))),
        "other documents": fingerprint([{"text": text} for text in others]),
        "validation queries": fingerprint([{query: whole.grades[query]} for query in aside]),
    }
    validation = whole.only(aside).sampled(VALIDATION_DOCUMENTS, run.seed) if aside else None
    return _Sides(Pairs(training, others, held_out), validation, test, checksums)


def _train(model: SentenceEncoder, sides: _Sides, run: FineTuningRun, is_trained: bool) -> dict[str, float]:
    replicas, width, count = model.replicas, model.backbone.config.width, len(sides.pairs.numbers)
    replicas.check(run.precision, run.xla)
    batch_size = run.batch_size or _batch_size(model, sides.pairs)
    per_epoch = math.ceil(count / batch_size)
    enough_epochs = defaults.embedding_epochs if is_trained else defaults.default_epochs
    epochs = run.epochs or enough_epochs(per_epoch, width)
    rate = run.learning_rate or defaults.default_rate(width)
    if run.learning_rate is None and defaults.is_scarce(count, 0):
        model.backbone.word_embeddings.trainable = False  # Few rows have few words, and the rest would lag.
    log.info("%d epochs at a rate of %.2g, in windows of %d tokens.", epochs, rate, model.max_length)
    log.info(replicas.describe(batch_size, run.accumulate, model.dtype_policy.name))

    chosen: dict[str, Any] = {"layer_decay": run.layer_decay, "batch_size": batch_size, "epochs": epochs}
    chosen |= {"seed": run.seed, "max_length": model.max_length}
    fixed = {"from": run.start_compared(), "task": model.task, **sides.checksums, **chosen}
    fixed |= {"learning_rate": rate, "prompts": model.view.embedding.prompts, "new_head": run.new_head}
    if other := differences(Checkpoints(run.out / UNFINISHED).earlier_settings(), fixed):
        raise other_run(run.out / UNFINISHED, other)  # now, and not after minutes of mining
    store = Store(run.out / UNFINISHED / MINED)
    found = _once(model, store, fixed, lambda: _with_untouched(model, sides))
    untouched = model.get_weights() if sides.validation else []

    fits, guessing = Fits(model, run.fitting(rate, fixed)), StopIfDiverged(math.log(2 * batch_size))
    batches = model.batches(sides.pairs, found[MINED], batch_size, True, run.seed)
    fits.fit("Fine-tuning", batches, epochs * per_epoch, more=True, callbacks=[guessing])
    metrics: dict[str, float] = {}
    candidates: list[Candidate] = []
    if validation := sides.validation:
        scores = {TUNED: query_scores(model, validation)}
        scores = {UNTOUCHED: {name: found[name] for name in scores[TUNED]}, **scores}
        candidates = _compared(scores, validation)
        if candidates[0].kept:
            log.warning("Training did not help on these queries, so the model keeps its starting weights.")
            model.set_weights(untouched)
        metrics = summary(scores[UNTOUCHED if candidates[0].kept else TUNED], validation)
    if not replicas.is_chief:
        return metrics

    metrics = search_metrics(model, sides.test) if sides.test else metrics
    scored = run.held_out or run.train
    shown = {
        "from": run.start_shown(),
        "training": f"{count:,} pairs of {run.train.resolve().name}",
        "validation": f"{metrics['queries']:,} queries of {scored.resolve().name}" if metrics else "none",
        "learning_rate": f"{rate:.3g}",
    }
    record = FineTuningRecord(
        task=model.task,
        settings={name: writable(value) for name, value in (shown | chosen).items()},
        epochs=epochs,
        kept_epoch=1,
        losses=loss_curve(fits.losses),
        stages=tuple(fits.ends),
        main_metric="ndcg",
        scores=({**metrics},) if metrics else (),
        candidates=tuple(candidates),
    )
    write_model(model.checkpoint(), run.out, record)
    store.clear()
    with suppress(OSError):
        store.folder.rmdir()
    fits.remove_checkpoints()
    remove_partials(run.out)
    return metrics


def _batch_size(model: SentenceEncoder, pairs: Pairs) -> int:
    sample = pairs.numbers[:: len(pairs.numbers) // 200 + 1, 1]
    starts = [pairs.documents[number][: 20 * LONG_TOKENS] for number in sample]
    tokens = min(median(map(len, model.tokenizer.encode(starts))), model.max_length)
    size = defaults.default_batch_size(len(pairs.numbers))
    return min(size, BATCH_OF_LONG) if tokens > LONG_TOKENS else size


def _with_untouched(model: SentenceEncoder, sides: _Sides) -> State:
    """The mined negatives, and the scores to beat. No document is encoded twice for them."""
    known, scores = {}, {}
    if validation := sides.validation:
        texts = [text for _, text in validation.documents()]
        known = dict(zip(texts, embedded(model, texts, "document"), strict=True))
        scores = query_scores(model, validation, known)
    return {MINED: sides.pairs.mine(model, known), **scores}


def _once(model: SentenceEncoder, store: Store, settings: dict[str, Any], make: Callable[[], State]) -> State:
    """What the chief made for a run with these settings. Another machine might round otherwise."""
    if model.is_chief and not ((found := store.newest()) and found[1]["settings"] == settings):
        store.save(0, make() | {"settings": settings})
    model.replicas.wait_for_files(store.folder)
    if (found := store.newest()) is None:
        raise unshared(store.folder)
    return found[1]


def _compared(scores: dict[str, Scores], validation: SearchSet) -> list[Candidate]:
    """The trained model is kept unless the untouched one is better."""
    kept = UNTOUCHED if scores[UNTOUCHED]["ndcg"].mean() > scores[TUNED]["ndcg"].mean() else TUNED
    count, candidates = len(validation.queries), []
    for name, each in scores.items():
        mean, reach = float(each["ndcg"].mean()), stats.t.ppf(0.975, count - 1) * stats.sem(each["ndcg"])
        interval = {"low": max(float(mean - reach), 0.0), "high": min(float(mean + reach), 1.0)}
        candidates.append(
            Candidate(name=name, metric="ndcg", score=mean, rows=count, kept=name == kept, **interval)
        )
    scored_on = f"{count:,} validation queries among {validation.size:,} documents"
    log.info("%s", describe(candidates, scored_on, "ndcg"))
    return candidates
