"""Choosing a strategy. TensorFlow's TPU entry points are replaced, so no test opens a socket."""

import json
from unittest.mock import Mock, call

import pytest
import tensorflow as tf

import xlnet_ernie as xe
from xlnet_ernie.training import strategy
from xlnet_ernie.training.cluster import is_chief
from xlnet_ernie.training.replicas import Replicas

ADDRESSES = ["127.0.0.1:1", "127.0.0.1:2"]


@pytest.fixture(autouse=True)
def tpu(monkeypatch):
    stand_in = Mock()
    monkeypatch.delenv("TF_CONFIG", raising=False)
    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", stand_in.resolver)
    monkeypatch.setattr(tf.config, "experimental_connect_to_cluster", stand_in.connect)
    monkeypatch.setattr(tf.tpu.experimental, "initialize_tpu_system", stand_in.initialize)
    monkeypatch.setattr(tf.distribute, "TPUStrategy", stand_in.strategy)
    assert tf.distribute.cluster_resolver.TPUClusterResolver is stand_in.resolver
    return stand_in


def test_a_tpu_is_not_looked_for(tpu, monkeypatch):
    monkeypatch.setenv("TPU_NAME", "local")
    assert xe.choose_strategy() is tf.distribute.get_strategy()
    assert not tpu.mock_calls


@pytest.mark.parametrize("address", ["local", "grpc://127.0.0.1:8470"])
def test_an_address_connects(address, tpu):
    assert xe.choose_strategy(address) is tpu.strategy.return_value
    found = tpu.resolver.return_value
    assert tpu.mock_calls == [
        call.resolver(address),
        call.connect(found),
        call.initialize(found),
        call.strategy(found),
    ]


@pytest.mark.parametrize("address", ["my-tpu", "", "127.0.0.1:8470"])
def test_a_name_that_would_be_looked_up_is_refused(address, tpu):
    with pytest.raises(xe.UserError, match="grpc://HOST:PORT"):
        xe.choose_strategy(address)
    assert not tpu.mock_calls


def test_what_a_tpu_cannot_do_is_refused(monkeypatch):
    monkeypatch.setattr(tf.distribute, "TPUStrategy", type(tf.distribute.get_strategy()))
    Replicas().check("mixed_bfloat16")
    with pytest.raises(xe.UserError, match="no float16"):
        Replicas().check("mixed_float16")
    with pytest.raises(xe.UserError, match="nothing but XLA"):
        Replicas().check(None, xla=False)
    monkeypatch.setenv("TF_CONFIG", config({"worker": ADDRESSES}, "worker", 0))
    with pytest.raises(xe.UserError, match="unset TF_CONFIG"):
        xe.choose_strategy("local")


def config(cluster, job, index):
    return json.dumps({"cluster": cluster, "task": {"type": job, "index": index}})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{}", True),
        (config({"worker": ADDRESSES}, "worker", 0), True),
        (config({"worker": ADDRESSES}, "worker", 1), False),
        (config({"chief": ADDRESSES[:1], "worker": ADDRESSES[1:]}, "chief", 0), True),
        (config({"chief": ADDRESSES[:1], "worker": ADDRESSES[1:]}, "worker", 0), False),
    ],
)
def test_one_worker_is_the_chief(text, expected, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", text)
    assert is_chief() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{cluster", "Invalid JSON"),
        (config({"worker": ADDRESSES}, "worker", 2), "no worker 2"),
        (config({"worker": ADDRESSES, "ps": ADDRESSES}, "worker", 0), "cluster.ps"),
        (config({"worker": ["127.0.0.1"]}, "worker", 0), "cluster.worker.0"),
    ],
)
def test_a_wrong_tf_config_is_named(text, message, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", text)
    with pytest.raises(xe.UserError, match=f"TF_CONFIG: .*{message}"):
        is_chief()


@pytest.mark.parametrize(("gpus", "expected"), [([], "AUTO"), (["H100"], "NCCL")])
def test_workers_with_gpus_talk_by_nccl(gpus, expected, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", config({"worker": ADDRESSES}, "worker", 0))
    monkeypatch.setattr(strategy, "gpu_names", lambda: gpus)
    monkeypatch.setattr(strategy, "context", Mock())
    monkeypatch.setattr(tf.distribute, "MultiWorkerMirroredStrategy", dict)
    assert xe.choose_strategy()["communication_options"].implementation.name == expected


@pytest.mark.parametrize(
    ("file", "visible", "warns"), [("nvidia0", "0", True), ("nvidia0", "", False), ("nvidiactl", "0", False)]
)
def test_a_gpu_that_cannot_be_used_gets_a_warning(file, visible, warns, tmp_path, monkeypatch, caplog):
    (tmp_path / file).touch()
    monkeypatch.setattr(strategy, "DEVICE_FILES", tmp_path)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    xe.choose_strategy()
    assert ("[gpu]" in caplog.text) == warns
