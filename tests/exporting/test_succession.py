"""A new version keeps what the clients of the latest one rely on."""

import json

import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import xlnet_ernie as xe
from tests.exporting.custom import Custom, lengths
from tests.samples import checkpoint
from xlnet_ernie.exporting.succession import check_succession
from xlnet_ernie.runtime.signature import Signature


class Toy(Custom):
    """A classifier's interface, on a graph that is saved in a moment."""

    def __init__(
        self,
        labels="ab",
        inputs=("text",),
        width=3,
        dtype=tf.float32,
        names=("serving_default", "other"),
        task="classify",
        extra=("label",),
    ):
        super().__init__(None)
        self._about = {"labels": list(labels), "task": task}

        def serve(text, *_):
            column = lengths(text)[:, None] * self.backbone.word_embeddings[0, 0]
            outputs = {"probabilities": tf.tile(column, [1, len(labels)]), **dict.fromkeys(extra, text)}
            return outputs | {"embedding": tf.cast(tf.tile(column, [1, width]), dtype)}

        self.signatures = lambda: dict.fromkeys(names, Signature(inputs, serve))

    def description(self):
        return dict(self._about)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    return xe.export(Toy(), tmp_path_factory.mktemp("served")).parent


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"names": ["serving_default"]}, "loses the signature other"),
        ({"extra": ()}, "loses the output label of serving_default"),
        ({"labels": "ac"}, "loses the label 'b'"),
        ({"labels": "ba"}, "order of the labels, so 'a' has another column"),
        ({"labels": "acb"}, "order of the labels, so 'b' has another column"),
        ({"inputs": ("text", "text_pair")}, "changes the inputs of serving_default"),
        ({"width": 4}, r"from embedding \(float32 \(None, 3\)\) to embedding \(float32 \(None, 4\)\)"),
        ({"dtype": tf.float64}, r"to embedding \(float64"),
        ({"task": "rank"}, "changes the task from classify to rank"),
    ],
)
def test_a_breaking_version_is_refused_before_it_is_written(served, changes, message, monkeypatch):
    monkeypatch.delattr(tf.saved_model, "save")
    before = sorted(served.iterdir())
    with pytest.raises(xe.UserError, match=f"{message}.*--allow-breaking.*allow_breaking=True"):
        xe.export(Toy(**changes), served)
    assert sorted(served.iterdir()) == before


def test_a_version_may_add_and_may_break_when_asked_and_the_latest_one_counts(tmp_path):
    xe.export(Toy(), tmp_path)
    xe.export(Toy("abc", names=("serving_default", "other", "new"), extra=("label", "more")), tmp_path)
    with pytest.raises(xe.UserError, match="loses the label 'c'"):
        xe.export(Toy(), tmp_path)
    assert xe.export(Toy("xy"), tmp_path, allow_breaking=True) == tmp_path / "3"


def test_a_bare_encoder_does_not_follow_a_classifier(served, cli, tmp_path):
    xe.TextEncoder.from_pretrained(checkpoint("ernie")).save_pretrained(tmp_path)
    assert "loses the outputs label, probabilities" in cli("export", tmp_path, "--out", served, status=2)


def test_a_foreign_version_counts_too_in_either_form(served, tmp_path):
    (version := tmp_path / "007").mkdir()
    saved = SavedModel.FromString((served / "1/saved_model.pb").read_bytes())
    (version / "saved_model.pbtxt").write_text(str(saved))
    check_succession(Toy("xy"), tmp_path)  # its labels are not known
    with pytest.raises(xe.UserError, match="changes an output of other from probabilities"):
        check_succession(Toy("xyz"), tmp_path)
    (version / "saved_model.pb").write_text(json.dumps("not a graph"))
    with pytest.raises(xe.UserError, match=r"saved_model\.pb: is damaged.*--allow-breaking"):
        check_succession(Toy(), tmp_path)
