import re
import runpy
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest

import xlnet_ernie as xe
from tests.corpus.samples import random_documents, write_corpus
from tests.samples import ENCODER, RECIPE, checkpoint
from xlnet_ernie.checkpoints.checkpoint import TaskRecord
from xlnet_ernie.checkpoints.folder import save_model
from xlnet_ernie.checkpoints.loading import load_checkpoint
from xlnet_ernie.models.weights import get_weights
from xlnet_ernie.pretraining.recipe import Recipe
from xlnet_ernie.pretraining.task_set import TaskSet
from xlnet_ernie.pretraining.tasks.catalog import BUILT_IN

REPOSITORY = Path(__file__).parents[2]
CONTINUING = {key: RECIPE[key] for key in ("length", "batch_size", "held_out_rows")}


def trainer_for(corpus, tasks, **settings):
    keras.utils.set_random_seed(0)
    return xe.Pretrainer.from_scratch(corpus, tasks, **{**RECIPE, **settings})


def same(before, after):
    return all(np.array_equal(before[name], after[name]) for name in before)


@pytest.fixture(scope="module")
def base(corpus, tmp_path_factory):
    """An ernie model that has learnt two tasks, as a folder."""
    trainer = trainer_for(corpus, ["knowledge_masking", "sentence_distance"], backbone="ernie", steps=6)
    trainer.fit(corpus, verbose=0)
    trainer.save_pretrained(folder := tmp_path_factory.mktemp("base") / "model")
    return folder


def test_fit_learns_with_ordinary_callbacks(tmp_path):
    sentence = "The quiet river follows the green stone under winter."
    documents = [[[sentence] * 4 + document[0]] for document in random_documents(80)]
    corpus = xe.Corpus(write_corpus(tmp_path / "corpus.jsonl", documents))
    trainer = trainer_for(
        corpus, ["permutation_lm"], steps=150, batch_size=8, evaluations=3, held_out_rows=64
    )
    history = trainer.fit(
        corpus, callbacks=[keras.callbacks.CSVLogger(tmp_path / "log.csv")], verbose=0
    ).history

    scores = trainer.evaluate(corpus)["permutation_lm"]
    assert scores["loss"] < scores["unigram_loss"] - 0.3
    assert history["val_permutation_lm_loss"][-1] == pytest.approx(scores["loss"])
    assert history["loss"][-1] < history["loss"][0]
    assert len((tmp_path / "log.csv").read_text().splitlines()) == 1 + 3
    assert int(trainer.optimizer.iterations) == 150


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["xlnet", "ernie"])
def test_every_task_trains_its_head_on_either_backbone(backbone, tmp_path):
    documents = random_documents(120)
    for number, document in enumerate(documents):
        document[0].append(f"{('However', 'Therefore')[number % 2]}, the river builds the stone.")
    corpus = xe.Corpus(
        write_corpus(tmp_path / "c.jsonl", documents, dict.fromkeys(range(120), "Green river"))
    )
    trainer = trainer_for(corpus, [], backbone=backbone, steps=9, encoder={**ENCODER, "layers": 1})
    runner = trainer.begin(corpus.prepared())
    assert runner.schedule.tasks == list(BUILT_IN)

    for running in BUILT_IN:
        before = {name: get_weights(head) for name, head in trainer.heads.items()}
        assert np.isfinite(runner.advance()["loss"])
        # Heads that have had a step would drift under momentum and decay, if a step touched them.
        assert [
            name for name, head in trainer.heads.items() if not same(before[name], get_weights(head))
        ] == [running] * (running != "contrastive")


@pytest.mark.usefixtures("untraced")
def test_callbacks_know_which_way_a_tasks_scores_improve(corpus):
    trainer = trainer_for(corpus, ["capitalization"], evaluations=2)
    stops = [
        keras.callbacks.EarlyStopping(f"val_capitalization_{x}", patience=5) for x in ("loss", "accuracy")
    ]
    scores = trainer.fit(corpus, steps=4, callbacks=stops, verbose=0).history
    assert [stop.best for stop in stops] == [min(scores[stops[0].monitor]), max(scores[stops[1].monitor])]
    assert [stop.mode for stop in stops] == ["min", "max"]


def test_a_callback_that_sets_a_scheduled_rate_is_refused_before_the_first_step(corpus):
    trainer, classifier = (
        trainer_for(corpus, ["capitalization"]),
        xe.TextClassifier.from_pretrained(checkpoint(), [0, 1]),
    )
    classifier.compile(xe.optimizer(1e-3, steps=5))
    for model, data in ((trainer, corpus), (classifier, classifier.dataset(["a", "b"], [0, 1]))):
        with pytest.raises(xe.UserError, match=r"ReduceLROnPlateau .* a plain rate"):
            model.fit(data, callbacks=[keras.callbacks.ReduceLROnPlateau()])
        assert model.optimizer.iterations == 0


def test_settings_that_python_takes_elsewhere_are_not_ignored(corpus):
    with pytest.raises(xe.UserError, match=r"Checkpoints\(folder"):
        trainer_for(corpus, [], checkpoint_every=5)
    with pytest.raises(xe.UserError, match=r"lexicon='terms\.txt'"):
        trainer_for(corpus, ["capitalization"], lexicon="terms.txt").fit(corpus)


@pytest.mark.usefixtures("untraced")
def test_memory_waits_while_other_tasks_run(corpus):
    stages = [{"permutation_lm": 1}, {"sentence_distance": 1}, {"permutation_lm": 1}]
    runner = trainer_for(corpus, [], stages=stages, mem_len=15).begin(corpus.prepared())
    filled = []
    for _ in stages:
        runner.advance()
        filled.append(runner.objectives["permutation_lm"].get_state()["memory_mask"].sum(axis=1).tolist())
    assert filled == [[10] * 3, [10] * 3, [15] * 3]


@pytest.mark.usefixtures("untraced")
def test_joined_losses_add_up_by_weight(corpus):
    joined = [xe.tasks.KnowledgeMasking(weight=0.5), xe.tasks.TokenDocument(weight=3)]
    task = xe.tasks.SentenceDistance(weight=2, join=joined)
    trainer = trainer_for(corpus, [task], steps=1)
    runner = trainer.begin(corpus.prepared())
    batch = task.batch(runner.text, trainer.shape, RECIPE["batch_size"], seed=0, step=0)

    # Each head on the full last layer, with none of the step's selecting and slicing.
    inputs = {key: value for key, value in batch.inputs.items() if key != "positions"}
    hidden, first, expected = np.asarray(trainer(inputs)), 0, 0.0
    for objective in task.objectives:
        labels = batch.labels[objective.name]
        positions, first = (
            batch.inputs["positions"][:, first : first + labels.shape[1]],
            first + labels.shape[1],
        )
        states = np.take_along_axis(hidden, positions[:, :, None], axis=1)
        log_p = np.asarray(
            keras.ops.log_softmax(trainer.heads[objective.name](states, backbone=trainer.backbone))
        )
        expected -= objective.weight * np.take_along_axis(log_p, labels[:, :, None], 2)[labels >= 0].mean()

    assert runner.advance()["loss"] == pytest.approx(expected, abs=1e-4)
    assert set(runner.record()) == {"sentence_distance", "knowledge_masking", "token_document"}


@pytest.mark.usefixtures("untraced")
def test_a_new_task_changes_no_output_and_old_ones_are_rehearsed(base, corpus, tmp_path):
    old = load_checkpoint(base)
    before = xe.TextEncoder.from_pretrained(base).backbone
    trainer = xe.Pretrainer.from_pretrained(base, [xe.tasks.SentenceReordering()], **CONTINUING)
    assert trainer.task_set.ids == {"knowledge_masking": 0, "sentence_distance": 1, "sentence_reordering": 2}
    assert (old.config.segment_types, trainer.backbone.config.segment_types) == (2, 3)
    assert all(same(weights, get_weights(trainer.heads[name])) for name, weights in old.heads.items())
    ids = np.random.default_rng(0).integers(old.config.vocab_size, size=(3, 7))
    np.testing.assert_array_equal(
        trainer({"token_ids": ids, "task_ids": np.array([0, 1, 2])}),
        before({"token_ids": ids, "task_ids": np.array([0, 1, 0])}).hidden,
    )

    trainer.fit(corpus, steps=6, verbose=0)
    assert trainer.runner.schedule.stages == [
        {"knowledge_masking": 1, "sentence_distance": 1, "sentence_reordering": 4}
    ]
    trainer.save_pretrained(tmp_path / "grown")
    grown = load_checkpoint(tmp_path / "grown")
    assert {record.name: record.task_id for record in grown.tasks} == trainer.task_set.ids
    assert not same(old.heads["sentence_distance"], grown.heads["sentence_distance"])


def test_the_manuals_own_task_trains_and_keeps_its_head(base, corpus, tmp_path):
    page = (REPOSITORY / "docs/tutorials/from-scratch.md").read_text()
    (file := tmp_path / "same_paragraph.py").write_text(
        re.search(r"```python\n(# same_paragraph.*?)```", page, re.S)[1]
    )
    own = runpy.run_path(str(file))["SameParagraph"]
    (recipe := tmp_path / "recipe.yaml").write_text(f"tasks: ['{file}:SameParagraph']\nstrategy: continual\n")
    assert "same_paragraph" in xe.Pretrainer.from_pretrained(base, [own()]).heads

    trainer = xe.Pretrainer.from_pretrained(base, recipe=recipe, **CONTINUING)
    untrained = get_weights(trainer.heads["same_paragraph"])
    assert np.isfinite(trainer.fit(corpus, steps=2, verbose=0).history["val_same_paragraph_loss"]).all()
    trainer.save_pretrained(tmp_path / "own")
    learnt = load_checkpoint(tmp_path / "own").heads["same_paragraph"]
    assert not same(untrained, learnt)

    with pytest.raises(xe.UserError, match="same_paragraph cannot be rehearsed"):
        xe.Pretrainer.from_pretrained(tmp_path / "own")
    dropped = xe.Pretrainer.from_pretrained(tmp_path / "own", drop_tasks=["same_paragraph"])
    assert dropped.checkpoint([]).heads.keys() == load_checkpoint(base).heads.keys()
    xe.Pretrainer.from_pretrained(tmp_path / "own", [own()]).save_pretrained(tmp_path / "later")
    assert same(learnt, load_checkpoint(tmp_path / "later").heads["same_paragraph"])


@pytest.mark.usefixtures("untraced")
def test_a_stopped_fit_goes_on_and_survives_a_keras_file(corpus, tmp_path):
    trainer = trainer_for(corpus, ["knowledge_masking"], steps=6, evaluations=3)
    stop = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: setattr(trainer, "stop_training", True))
    trainer.fit(
        corpus, callbacks=[stop, keras.callbacks.ModelCheckpoint(tmp_path / "model.keras")], verbose=0
    )
    assert trainer.runner.step == 2
    loaded = keras.models.load_model(tmp_path / "model.keras")
    assert same(get_weights(trainer.backbone), get_weights(loaded.backbone))
    assert same(
        get_weights(trainer.heads["knowledge_masking"]), get_weights(loaded.heads["knowledge_masking"])
    )
    assert loaded.trained == ["knowledge_masking"]

    assert trainer.fit(corpus, verbose=0).epoch == [1, 2]
    assert int(trainer.optimizer.iterations) == 6

    assert (loaded.fitted, loaded.task_set.asked) == (trainer.fitted, trainer.task_set.asked)
    before = get_weights(loaded.backbone)
    loaded.begin(corpus.prepared()).advance()
    assert not same(before, get_weights(loaded.backbone))


@pytest.mark.parametrize("own_optimizer", [False, True])
def test_a_keras_file_goes_on_as_if_it_had_not_been_saved(corpus, tmp_path, own_optimizer):
    encoder = {**RECIPE["encoder"], "dropout": 0.3}
    settings = {**RECIPE, "encoder": encoder, "steps": 4, "evaluations": 2, "mem_len": 0}
    trainer = xe.Pretrainer.from_scratch(corpus, ["permutation_lm"], **settings)
    trainer.backbone.blocks[0].trainable = False
    if own_optimizer:
        trainer.compile(keras.optimizers.Adam(1e-2))
    stop = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: setattr(trainer, "stop_training", True))
    trainer.fit(corpus, callbacks=[stop], verbose=0)
    trainer.save(tmp_path / "model.keras")
    loaded = xe.load_keras(tmp_path / "model.keras")
    assert [each.fit(corpus, verbose=0).epoch for each in (trainer, loaded)] == [[1], [1]]
    assert same(get_weights(trainer.backbone), get_weights(loaded.backbone))


def test_with_no_tasks_to_add_a_model_goes_on_with_its_own(base, corpus, tmp_path):
    trainer = xe.Pretrainer.from_pretrained(base, **CONTINUING)
    steps = trainer.begin(corpus.prepared(), 10).schedule.steps_by_task()
    assert steps == {"knowledge_masking": 5, "sentence_distance": 5}
    assert xe.Pretrainer.from_config(trainer.get_config()).heads.keys() == trainer.heads.keys()
    for backbone, task in {"xlnet": "permutation_lm", "ernie": "knowledge_masking"}.items():
        save_model(checkpoint(backbone), tmp_path / backbone)
        assert list(xe.Pretrainer.from_pretrained(tmp_path / backbone).heads) == [task]


@pytest.mark.usefixtures("untraced")
def test_a_diverged_model_is_not_kept_in_any_way(corpus, tmp_path):
    settings = {"learning_rate": 10, "steps": 6, "encoder": {**ENCODER, "layers": 1}}
    trainer, checkpoints = (
        trainer_for(corpus, ["knowledge_masking"], **settings),
        xe.Checkpoints(tmp_path, every=3),
    )
    for attempt in (
        lambda: trainer.fit(corpus, verbose=0, checkpoints=checkpoints),
        lambda: trainer.save_pretrained(tmp_path / "model"),
        lambda: trainer.save(tmp_path / "model.keras"),
        lambda: trainer.fit(corpus, steps=2, verbose=0),
    ):
        with pytest.raises(
            xe.UserError, match=r"diverged: the loss of knowledge_masking .* at step 3.*lower"
        ):
            attempt()
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("untraced")
def test_a_model_that_starts_far_above_its_baseline_has_not_diverged(corpus):
    start = checkpoint("ernie")
    start = replace(
        start, backbone=start.backbone | {"word_embeddings": start.backbone["word_embeddings"] * 50}
    )
    trainer = xe.Pretrainer(start, ["knowledge_masking"], Recipe(steps=1, **CONTINUING))
    trainer.fit(corpus, verbose=0)
    scores = trainer.runner.record()["knowledge_masking"]
    assert scores["loss"] > 3 * scores["unigram_loss"]


def test_text_that_the_vocabulary_cannot_spell_stops_before_any_step(corpus, tmp_path, caplog):
    documents = [[[f"Привет {number} мир слово.", "Это другой текст."]] for number in range(60)]
    russian = xe.Corpus(write_corpus(tmp_path / "ru.jsonl", documents))
    (pairs := tmp_path / "pairs.tsv").write_text(
        "".join(["text\ttext_pair\tlabel\n", *(f"Привет мир {n}\tЭто текст\t{n % 3}\n" for n in range(60))])
    )

    def trainer(task="knowledge_masking", **settings):
        return xe.Pretrainer(checkpoint("ernie"), [task], Recipe(**CONTINUING, **settings))

    with pytest.raises(xe.UserError, match=r"% of this text's tokens are unknown.*--max-unknown"):
        trainer().fit(russian)
    with pytest.raises(xe.UserError, match=r"pairs.tsv: .* tokens are unknown"):
        trainer(xe.tasks.IRRelevance(file=pairs)).fit(corpus)
    caplog.clear()
    with caplog.at_level("INFO"):
        allowed = trainer(max_unknown=1)
        allowed.begin(russian.prepared(allowed.tokenizer))
    assert float(re.search(r"Unknown tokens: ([\d.]+)%", caplog.text)[1]) > 40


def test_stages_with_sentence_tasks_peak_lower_unless_a_rate_is_given(corpus):
    stages = [{"capitalization": 4}, {"capitalization": 1, "sentence_distance": 3}, {"sentence_distance": 4}]

    def peaks(**settings):
        trainer = trainer_for(corpus, [], stages=stages, warmup=1, **settings)
        trainer.begin(corpus.prepared())
        return [float(trainer.optimizer._learning_rate(step)) for step in (0, 4, 8)]

    full, low = 0.25 / ENCODER["width"], 0.04 / ENCODER["width"]
    assert peaks() == pytest.approx([full, 4 / (1 / full + 3 / low), low])
    assert peaks(learning_rate=0.01) == pytest.approx([0.01] * 3)


def test_a_new_optimizer_takes_over_in_the_middle_of_a_runner(corpus):
    trainer = trainer_for(corpus, ["capitalization"], steps=3, encoder={**ENCODER, "layers": 1})
    runner = trainer.begin(corpus.prepared())
    runner.advance()
    before = get_weights(trainer.backbone)
    trainer.compile(keras.optimizers.SGD(0.0))
    runner.advance()
    assert same(before, get_weights(trainer.backbone))

    with pytest.raises(xe.UserError, match="steps_per_execution"):
        trainer.compile("adam", steps_per_execution=2)
    with pytest.raises(xe.UserError, match="gradient_accumulation_steps"):
        trainer.compile(keras.optimizers.Adam(gradient_accumulation_steps=2))
    with pytest.raises(xe.UserError, match="BackupAndRestore"):
        trainer.fit(corpus, callbacks=[keras.callbacks.BackupAndRestore("backup")])


def test_stage_ends_are_scored_and_an_unfed_task_is_left_out_of_evaluate(corpus, monkeypatch, caplog):
    monkeypatch.setattr("xlnet_ernie.pretraining.planning.SHORTEST_SCORED_STAGE", 2)
    small = {"encoder": {**ENCODER, "layers": 1}}
    trainer = trainer_for(corpus, [], stages=[{"capitalization": n} for n in (2, 1, 2)], **small)
    trainer.fit(corpus, verbose=0)
    assert [entry["step"] for entry in trainer.runner.history] == [2, 5]
    assert trainer_for(corpus, ["ir_relevance"], **small).evaluate(corpus) == {}
    assert "Leaving out ir_relevance" in caplog.text


def test_an_unrecorded_task_row_starts_as_task_0_and_a_bare_name_keeps_its_options():
    start = checkpoint(task_types=3)
    start = replace(start, tasks=(TaskRecord(name="knowledge_masking", task_id=0, options={"rate": 0.3}),))
    trainer = xe.Pretrainer(start, ["knowledge_masking", "capitalization"], Recipe())
    before = start.backbone["task_embeddings"]
    assert not np.array_equal(before[0], before[1])
    np.testing.assert_array_equal(trainer.backbone.task_embeddings, before[[0, 0, 2]])
    assert trainer.task_set.tasks["knowledge_masking"].rate == 0.3


@pytest.mark.parametrize("precision", ["mixed_bfloat16", "mixed_float16"])
def test_half_precision_follows_float32(precision, corpus):
    losses = []
    for name in (precision, "float32"):
        trainer = trainer_for(
            corpus, ["permutation_lm"], steps=6, precision=name, encoder={**ENCODER, "layers": 1}
        )
        assert trainer.heads["permutation_lm"].dtype_policy.name == trainer.backbone.dtype_policy.name == name
        runner = trainer.begin(corpus.prepared())
        losses.append([runner.advance()["loss"] for _ in range(6)])
    np.testing.assert_allclose(*losses, atol=0.02)


@pytest.mark.usefixtures("untraced")
def test_a_loss_that_is_not_finite_names_its_task_and_step(corpus):
    trainer = trainer_for(corpus, ["knowledge_masking"], steps=2, encoder={**ENCODER, "layers": 1})
    trainer.backbone.task_embeddings.assign(trainer.backbone.task_embeddings * np.nan)
    with pytest.raises(xe.UserError, match="knowledge_masking is nan at step 1"):
        trainer.fit(corpus, verbose=0)


@pytest.mark.parametrize("path", sorted((REPOSITORY / "train").glob("*.yaml")), ids=lambda path: path.name)
def test_the_shipped_recipes_make_a_plan(path):
    recipe = Recipe.load(path)
    expected = sum(sum(stage.values()) for stage in recipe.stages) if recipe.stages else recipe.steps
    assert TaskSet(recipe).schedule(recipe.steps).steps == expected
