import json
import shutil
import threading
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from grpc import StatusCode

import xlnet_ernie as xe
from tests.exporting.custom import Custom, scaled
from tests.samples import TEXTS, checkpoint
from xlnet_ernie.layers.basic import precision
from xlnet_ernie.runtime.graph_model import GraphModel
from xlnet_ernie.runtime.litert import blocks as lite_blocks
from xlnet_ernie.runtime.litert.interpreter import LiteRTRunner, usable_cores
from xlnet_ernie.runtime.litert.stored import DECLARATION_FILE, MODEL_FILE, read_litert_model
from xlnet_ernie.server import Options
from xlnet_ernie.server.model import Model
from xlnet_ernie.server.status import RequestError

pytestmark = pytest.mark.integration

REQUEST = {"text": np.array([text.encode() for text in TEXTS], object)}


@pytest.fixture(scope="module")
def encoder():
    return xe.TextEncoder.from_pretrained(checkpoint("xlnet"), max_length=24)


@pytest.fixture(scope="module")
def int8(encoder, tmp_path_factory):
    return xe.export(encoder, tmp_path_factory.mktemp("int8"), int8=True)


@pytest.fixture(scope="module")
def model(int8):
    return Model(int8, 1)


@pytest.fixture
def chunks(monkeypatch):
    """The thread and the shape of each call to LiteRT."""
    seen, run = [], LiteRTRunner.__call__

    def recorded(self, states, *rest):
        seen.append((threading.current_thread(), states.shape[:2]))
        return run(self, states, *rest)

    monkeypatch.setattr(LiteRTRunner, "__call__", recorded)
    return seen


def test_rows_of_unlike_length_share_a_chunk_which_runs_in_the_callers_thread(model, chunks):
    model.run("embed", {"text": np.array([b"river " * 30, *[b""] * 6], object)})
    assert chunks == [(threading.current_thread(), (7, 24))]


@pytest.mark.parametrize("how", ["deadline", "cancel"])
def test_an_unwanted_run_starts_no_further_chunk(model, chunks, how):
    (answer := Future()).cancel()
    with pytest.raises(RequestError) as stopped:
        model.run("embed", REQUEST, (), *((1e-9, None) if how == "deadline" else (None, answer)))
    assert stopped.value.code == StatusCode.DEADLINE_EXCEEDED and not chunks
    assert len(model.run("embed", REQUEST, (), 60, Future())["embedding"]) == len(TEXTS)


def test_the_kernels_first_copy_is_in_a_nameless_file_or_else_stays_in_memory(model, int8, monkeypatch):
    assert ".tflite (deleted)" in Path("/proc/self/maps").read_text()
    monkeypatch.setattr("tempfile.tempdir", str(int8 / "missing"))
    found = GraphModel(int8, read_litert_model(int8)).run("embed", REQUEST)["embedding"]
    np.testing.assert_array_equal(found, model.run("embed", REQUEST)["embedding"])


def test_the_server_runs_int8_unless_told_not_to(encoder, int8, model):
    exact = encoder.embed(TEXTS)
    served = model.run("embed", REQUEST)["embedding"]
    assert 1e-4 < np.abs(served - exact).max() < 0.1
    plain = Model(int8, 1, Options(litert=False)).run("embed", REQUEST)["embedding"]
    np.testing.assert_allclose(plain, exact, atol=1e-5)


def test_an_int8_row_does_not_depend_on_the_others_and_replaced_weights_are_dropped(int8):
    graph = GraphModel(int8, litert := read_litert_model(int8))
    alone = [graph.run("embed", {"text": [text]})["embedding"][0] for text in TEXTS]
    np.testing.assert_allclose(graph.run("embed", REQUEST)["embedding"], alone, atol=1e-5)
    assert len(litert.replaced) == 6 * 2
    with graph.session.graph.as_default() as nodes:
        handles = [op.outputs[0] for op in nodes.get_operations() if op.type == "VarHandleOp"]
        held = graph.session.run({x.op.name: tf.raw_ops.VarIsInitializedOp(resource=x) for x in handles})
    assert {name for name, is_held in held.items() if not is_held} == {x for x in held if "blocks/" in x}


def test_a_damaged_litert_model_is_refused_and_a_newer_one_is_passed_over(int8, tmp_path):
    version = shutil.copytree(int8, tmp_path / "1")
    (version / MODEL_FILE).write_bytes((int8 / MODEL_FILE).read_bytes()[:-1])
    with pytest.raises(xe.UserError, match=r"faster_form\.bin.* is cut short"):
        Model(version, 1)
    (version / DECLARATION_FILE).write_text(json.dumps({"format_version": 2}))
    assert Model(version, 1).runs_as == "the plain graph"


def test_a_litert_model_is_not_used_with_other_weights(int8, tmp_path, caplog):
    version = shutil.copytree(int8, tmp_path / "1")
    reader = tf.train.load_checkpoint(prefix := str(version / "variables" / "variables"))
    tensors = {key: reader.get_tensor(key) for key in reader.get_variable_to_shape_map()}
    doubled = [x * 2 if isinstance(x, np.ndarray) else x for x in tensors.values()]
    tf.raw_ops.SaveV2(
        prefix=prefix, tensor_names=list(tensors), shape_and_slices=[""] * len(doubled), tensors=doubled
    )
    assert read_litert_model(version) is None and "has changed since its export" in caplog.text


def test_a_wrong_litert_model_is_left_out_or_in_int8_refused(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(lite_blocks.BlockBuilder, "norm", lambda self, layer, inputs: inputs)
    model = xe.TextEncoder.from_pretrained(checkpoint("ernie"))
    with pytest.raises(xe.UserError, match=r"has a cosine of .* Export it without int8"):
        xe.export(model, tmp_path, int8=True)
    assert read_litert_model(xe.export(model, tmp_path)) is None
    assert "differs in its LiteRT model" in caplog.text


def test_int8_is_refused_with_the_reason(tmp_path):
    start = checkpoint("xlnet")
    with precision("mixed_bfloat16"):
        half = xe.TextEncoder.from_pretrained(start)
    for model, reason in (
        (half, "computes in bfloat16"),
        (xe.TextEncoder.from_pretrained(start, max_length=1025), "longer than 1,024 tokens"),
        (Custom(scaled), "a class of your own"),
    ):
        with pytest.raises(xe.UserError, match=f"no LiteRT model in int8, since .*{reason}"):
            xe.export(model, tmp_path, int8=True)


def test_threads_keep_to_a_containers_quota(monkeypatch, tmp_path):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr("xlnet_ernie.runtime.litert.interpreter._CGROUP", tmp_path)
    (tmp_path / "cpu").mkdir()
    for name, content, cores in (
        ("cpu/cpu.cfs_period_us", "100000", 64),
        ("cpu/cpu.cfs_quota_us", "-1", 64),
        ("cpu.max", "max 100000", 64),
        ("cpu/cpu.cfs_quota_us", "400000", 4),
        ("cpu.max", "250000 100000", 3),
    ):
        (tmp_path / name).write_text(content + "\n")
        assert usable_cores() == cores
