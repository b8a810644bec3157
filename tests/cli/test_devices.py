"""What commands do about the machine that they run on."""

import os
import re

import pytest
import tensorflow as tf

from tests.training.processes import TWO_DEVICES, run, succeeded
from xlnet_ernie.cli.devices import as_worker
from xlnet_ernie.errors import UserError


def test_running_out_of_memory_names_the_flags_and_a_full_disk_is_not_taken_for_it():
    with pytest.raises(UserError, match=r"out of memory\. Raise --accumulate"), as_worker():
        tf.zeros([2**30, 2**27])
    with pytest.raises(tf.errors.ResourceExhaustedError), as_worker():
        raise tf.errors.ResourceExhaustedError(None, None, "logs/events; No space left on device")


@pytest.mark.parametrize(("command", "expected"), [("serve", "true"), ("export", "true"), ("finetune", None)])
def test_only_training_takes_all_of_a_gpus_memory(command, expected, cli, monkeypatch):
    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH", raising=False)
    cli(command, "--help")
    assert os.environ.get("TF_FORCE_GPU_ALLOW_GROWTH") == expected


@pytest.mark.slow
def test_doctor_checks_every_device():
    printed = succeeded(run("doctor", before=TWO_DEVICES)).stdout
    assert re.findall(r"(?m)^(\S.*?) +ok: ", printed) == ["train", "resume", "export, serve"]
    assert "tokens a second on 2 x CPU in float32" in printed
    assert "after 20 more steps, 0.0e+00 from" in printed
