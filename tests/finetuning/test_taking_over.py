"""What an imported head keeps, and what it loses, when it is used or trained here."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

import xlnet_ernie as xe
from tests.checkpoints.samples import edit_json, foreign
from xlnet_ernie.checkpoints.loading import load_checkpoint
from xlnet_ernie.finetuning.model import load_model, model_for
from xlnet_ernie.finetuning.run import _as_version_1
from xlnet_ernie.finetuning.settings import FineTuningRun
from xlnet_ernie.finetuning.tasks.tag.task import TagHead
from xlnet_ernie.runtime.embedder import pool
from xlnet_ernie.text.metaspace import UnigramTokenizer

ROWS = [{"text": "ab, ab", "entities": [{"start": 0, "end": 2, "label": "LOC"}]}]


def test_a_file_that_shares_no_type_starts_a_new_tagger(tmp_path):
    head = model_for(TagHead, load_checkpoint(foreign(tmp_path, pooler=False)), ROWS).head
    assert (head.tags, head.is_new, head.options()) == (("O", "B-LOC", "I-LOC"), True, {})


def test_a_tagger_that_is_trained_here_ends_words_at_punctuation(tmp_path):
    special = {role: f"<{role}>" for role in ("pad", "unk", "cls", "sep", "mask")}
    unigram = UnigramTokenizer(
        [*special.values(), "▁", "▁a", "b", ","], [0] * 5 + [-1] * 4, special_tokens=special
    )
    start = replace(load_checkpoint(foreign(tmp_path, labels=["O", "B-LOC", "I-LOC"])), tokenizer=unigram)
    assert "their_words" not in model_for(TagHead, start, ROWS).head.options()
    model = xe.Tagger.from_pretrained(start)
    model.head.out.bias.assign([0, 1e3, 0])

    def found():
        return model.head.signature().function(tf.constant(["ab, ab"]))["texts"][0].numpy().tolist()

    assert found() == [b"ab,", b"ab"]
    assert model.head._tagged(ROWS)["tags"].to_list() == [[-1, 1, -1, 0, 0, -1, -1]]
    model.conclude(None)
    assert found() == [b"ab", b",", b"ab"]


def test_one_output_serves_other_tasks_until_it_is_trained(tmp_path):
    model = load_model(foreign(tmp_path, labels=["x"]))
    assert model.checkpoint().head_of("rank")
    model.head.out.bias.assign([7.0])
    assert not model.checkpoint().head_of("rank")


def test_a_ranker_made_of_a_classifier_does_not_answer_untrained(tmp_path):
    with pytest.raises(xe.UserError, match="classify head cannot serve the task rank"):
        xe.Ranker.from_pretrained(foreign(tmp_path, units=2)).rank(["a"], ["b"])


def test_a_run_of_version_1_ignores_an_imported_heads_window(tmp_path):
    edit_json(foreign(tmp_path, pooler=False) / "tokenizer_config.json", model_max_length=7)
    run = FineTuningRun(start_from=str(tmp_path), task="tag", train=tmp_path, out=tmp_path / "out")
    assert _as_version_1(run, TagHead, load_checkpoint(tmp_path)).max_length == 19


def test_an_imported_choice_head_cuts_on_the_side_that_its_tokenizer_names(tmp_path):
    edit_json(
        foreign(tmp_path, units=1) / "tokenizer_config.json", truncation_side="left", model_max_length=6
    )
    model = xe.MultipleChoice.from_pretrained(tmp_path)
    features, *_ = model.head._options(tf.constant(["a b c d e"]), tf.constant([["z"]]))
    assert model.tokenizer.decode(features["token_ids"].values.numpy()) == "[CLS] d e [SEP] z [SEP]"


def test_max_pooling_sends_its_gradient_to_one_token():
    hidden = tf.constant(np.random.default_rng(0).integers(0, 3, (2, 5, 3)), tf.float32)
    real = tf.sequence_mask([5, 2])
    with tf.GradientTape() as tape:
        tape.watch(hidden)
        found = pool(hidden, real, real, ["max"])
    masked = np.where(real.numpy()[:, :, None], hidden, -1)
    np.testing.assert_array_equal(found, masked.max(1))
    np.testing.assert_array_equal(
        tape.gradient(found, hidden), np.eye(5)[masked.argmax(1)].transpose(0, 2, 1)
    )
