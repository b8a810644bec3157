import json
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

import xlnet_ernie as xe
from tests.finetuning.test_run import write_rows
from tests.samples import checkpoint
from xlnet_ernie.checkpoints.folder import save_model
from xlnet_ernie.data.lengths import enough_windows, windows_needed
from xlnet_ernie.finetuning.defaults import window_turns
from xlnet_ernie.finetuning.model import load_model
from xlnet_ernie.finetuning.review import Review
from xlnet_ernie.finetuning.run import finetune
from xlnet_ernie.finetuning.settings import FineTuningRun
from xlnet_ernie.finetuning.stages import Stages
from xlnet_ernie.runtime.features import lay_out

WINDOW = 64  # which holds 62 words


@pytest.fixture(scope="module")
def start():
    return checkpoint("xlnet", mem_len=11)


@pytest.fixture
def run(start, tmp_path, monkeypatch):
    """Its documents need 4 or 5 windows, and one needs 65. It notes how it would train, and does not."""
    monkeypatch.setattr(Stages, "run", lambda self, *_: trained.append(self) or self.losses.append(1.0))
    monkeypatch.setattr("xlnet_ernie.finetuning.run.review_on", lambda *_: Review({}, [], []))
    monkeypatch.setattr(FineTuningRun, "trained", trained := [], raising=False)
    save_model(start, tmp_path / "start")
    texts = ["the " * words for words in [*range(220, 280), 4_000]]
    train = write_rows(tmp_path / "train.jsonl", texts, [str(row % 2) for row in range(len(texts))])
    return FineTuningRun("classify", str(tmp_path / "start"), train, tmp_path / "out", max_length=WINDOW)


def test_long_documents_are_read_in_turns_with_the_memory_that_was_asked_for(run, caplog):
    with caplog.at_level("INFO", "xlnet_ernie"):
        finetune(replace(run, mem_len=0, batch_size=48))
    assert "up to 5 windows" in caplog.text
    assert run.trained[0]._fitting.compiling["accumulate"] == 4  # of 12 rows, each of 320 tokens at most
    view = load_model(run.out).head.encoder
    assert (view.max_windows, view.mem_len) == (5, 0)
    assert load_model(run.out, mem_len=9).head.encoder.mem_len == 9


@pytest.mark.parametrize(("given", "windows"), [({"max_windows": 2}, 2), ({"recompute": True}, 1)])
def test_flags_decide_before_the_texts_do(run, start, given, windows):
    finetune(replace(run, **given))
    view = run.trained[0]._model.head.encoder
    assert (view.max_windows, view.mem_len) == (windows, start.config.mem_len)


@pytest.mark.parametrize("windows", [1, 2, 7, 32, 128])
def test_a_turn_holds_no_more_than_a_batch_of_single_windows_or_else_one_row(windows):
    rows = -(-32 // window_turns(32, 512 * windows, 512))
    assert rows * windows <= max(32, windows) < (2 * rows + 1) * windows


def test_only_xlnet_takes_a_memory():
    with pytest.raises(xe.UserError, match="ernie backbone has no memory"):
        xe.TextEncoder.from_pretrained(checkpoint("ernie"), mem_len=8)


def test_inspect_counts_tokens_and_windows_as_finetune_does(run, cli):
    flags = "--task", "classify", "--from", run.start_from, "--max-length", WINDOW, "--json"
    tokens = json.loads(cli("inspect", run.train, *flags))["tokens"]
    assert (tokens["estimated"], tokens["median"], tokens["longest"]) == (False, 250, 4_000)
    assert (tokens["max_windows"], tokens["over_one_window"], tokens["cut"]) == (5, 1, 1 / 61)


@pytest.mark.parametrize("parts", [1, 2])
def test_the_windows_needed_are_those_that_are_laid_out(start, parts):
    lengths = np.random.default_rng(0).integers(0, 40, (200, parts))
    texts = [tf.RaggedTensor.from_row_lengths(tf.zeros(sum(x), tf.int32), x) for x in lengths.T]
    features, _ = lay_out(texts, "xlnet", start.tokenizer.special, 12, 99)
    expected = [row[-1] + 1 for row in features["window_ids"].to_list()]
    assert windows_needed(lengths, xe.XLNet.room(12, parts)).tolist() == expected


@pytest.mark.parametrize(
    ("needed", "windows"),
    [([1] * 97 + [2, 2, 900], 1), ([2] * 97 + [3, 4, 5], 4), ([1] * 9 + [30], 1), ([900] * 9, 32)],
)
def test_outliers_do_not_decide_the_windows(needed, windows):
    assert enough_windows(np.array(needed), 512) == windows
