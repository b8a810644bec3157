"""`finetune --task embed` and `evaluate` on a search, through the commands."""

import json
from functools import partialmethod
from itertools import permutations

import numpy as np
import pytest

import xlnet_ernie as xe
from tests.checkpoints.samples import assert_same_model, pooled
from tests.data.forms import as_csv, write_beir
from tests.finetuning.search.small import untrained_encoder
from tests.training.test_resuming import stop_at
from xlnet_ernie.checkpoints.folder import save_model
from xlnet_ernie.checkpoints.loading import load_checkpoint
from xlnet_ernie.checkpoints.record import read_record
from xlnet_ernie.finetuning.search import run as search_run
from xlnet_ernie.finetuning.search.pairs import Pairs
from xlnet_ernie.training.callbacks import ShowProgress

# A query's letters stand for others in its document, which only training can teach.
CODE = str.maketrans("abcdefghij", "klmnopqrst")
PAIRS = [(query, query.translate(CODE)) for query in map(" ".join, permutations("abcdefghij", 2))]


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(untrained_encoder(prompts={"query": "z "}), "start")
    write_beir(tmp_path / "beir", PAIRS, ["x y", "y z"])
    (tmp_path / "pairs.csv").write_text(as_csv([("query", "answer"), *PAIRS]))
    return tmp_path


def test_any_model_is_scored_on_a_beir_folder_by_its_embeddings(cli, root):
    save_model(pooled("ernie", "classify", "mean"), "classifier")
    found = json.loads(cli("evaluate", "classifier", "beir", "--limit", 5, "--json"))
    queries, documents = [x for x, _ in PAIRS[:20:4]], [*(x for _, x in PAIRS), "x y", "y z"]
    vectors = xe.TextEncoder.from_pretrained("classifier").embed(queries + documents, normalize=True)
    cosines = vectors[:5] @ vectors[5:].T
    ranks = (cosines >= cosines[range(5), range(0, 20, 4)][:, None]).sum(axis=1)
    expected = {"ndcg": np.mean((ranks <= 10) / np.log2(ranks + 1)), "recall": 1, "mrr": np.mean(1 / ranks)}
    assert found == pytest.approx(expected | {"queries": 5, "documents": 92})


def test_flags_for_other_tasks_are_refused(cli, root):
    start = ("finetune", "pairs.csv", "--from", "start", "--out", "out", "--task")
    assert "--pooling does not apply to embed" in cli(*start, "embed", "--pooling", "cls", status=2)
    assert "--query-prompt does not apply to rank" in cli(*start, "rank", "--query-prompt", "q", status=2)


@pytest.mark.slow
def test_it_learns_and_a_stopped_run_ends_as_an_unbroken_one_without_mining_again(cli, root, monkeypatch):
    def train(out, *flags, status=0):
        flags += ("--from", "start", "--eval", "beir", "--epochs", 12, "--learning-rate", 0.02, "--json")
        return cli("finetune", "beir", "--task", "embed", "--out", out, *flags, status=status)

    assert json.loads(train("whole"))["ndcg"] > 0.8
    whole = load_checkpoint("whole")
    assert not whole.heads and whole.embedding.settings == load_checkpoint("start").embedding.settings
    untouched, tuned = read_record(root / "whole").candidates
    assert untouched.score < 0.3 and tuned.kept
    cli("report", "whole")
    assert "untouched" in (page := (root / "whole/report.html").read_text()) and "Worst errors" not in page

    with monkeypatch.context() as patch:
        patch.setattr(ShowProgress, "on_train_batch_end", stop_at(13).on_train_batch_end)
        train("broken", status=130)
    monkeypatch.delattr(Pairs, "mine")
    assert "seed 0, not 1" in train("broken", "--seed", 1, status=2)
    (root / "beir/qrels/test.tsv").write_text("q0\tc1\t1\n")  # which training must not depend on
    train("broken")
    assert "Resuming" in cli.stderr and not (root / "broken/unfinished").exists()
    assert_same_model(load_checkpoint("broken"), whole)


@pytest.mark.slow
def test_the_untouched_model_is_kept_if_it_is_better(cli, root, monkeypatch):
    scores = iter([0.9, 0.8])

    def scripted(model, searched, known=None):
        return {"ndcg": np.full(len(searched.queries), next(scores))}

    monkeypatch.setattr(search_run, "query_scores", scripted)
    monkeypatch.setattr(
        xe.SentenceEncoder, "compile", partialmethod(xe.SentenceEncoder.compile, run_eagerly=True)
    )
    flags = ("--task", "embed", "--from", "start", "--out", "out", "--epochs", 1, "--json")
    assert json.loads(cli("finetune", "pairs.csv", *flags))["ndcg"] == pytest.approx(0.9)
    assert "Training did not help" in cli.stderr
    np.testing.assert_equal(
        *(
            {x: load_checkpoint(name).backbone[x] for x in load_checkpoint("start").backbone}
            for name in ("out", "start")
        )
    )
    assert json.loads(cli("evaluate", "out", "pairs.csv", "--json"))["queries"] == len(PAIRS)
