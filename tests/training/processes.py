"""Real processes: alone, with two logical devices, or as two workers that talk over loopback."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
PATIENCE = 400  # seconds; only a hang should take this long
COMMAND = "from xlnet_ernie.cli.main import main; main()"
TWO_DEVICES = """
import tensorflow as tf
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
"""


def signal_at(step, name):
    """Code that has a training process send itself a signal as it begins that step, counted from 1."""
    return f"""
import itertools, os, signal
from xlnet_ernie.training.callbacks import ShowProgress
def send(self, batch, logs=None, steps=itertools.count(1)):
    if next(steps) == {step}:
        os.kill(os.getpid(), signal.{name})
ShowProgress.on_train_batch_begin = send
"""


@contextmanager
def started(code, arguments, **environment):
    """Gives a function that waits for the process's result."""
    # `pretrain` sets this too late for a process that has imported TensorFlow, and it alters rounding.
    environment["TF_ENABLE_ONEDNN_OPTS"] = "1"
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        command = [sys.executable, "-c", code, *map(str, arguments)]
        process = subprocess.Popen(
            command, stdout=out, stderr=err, cwd=REPOSITORY, env=os.environ | environment
        )

        def result():
            status = process.wait(PATIENCE)
            out.seek(0), err.seek(0)
            return subprocess.CompletedProcess(command, status, out.read(), err.read())

        try:
            yield result
        finally:
            process.kill()
            process.wait()


def run(*arguments, before="", code=COMMAND):
    with started(f"{before}\n{code}", arguments) as result:
        return result()


@contextmanager
def workers(*arguments, before=("", ""), code=COMMAND):
    """Gives a function for each worker's result, the chief's first."""
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in before]
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]}
    with ExitStack() as stack:
        results = []
        for index, own in enumerate(before):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            direct = {"TF_CONFIG": config, "no_grpc_proxy": "127.0.0.1"}
            results.append(stack.enter_context(started(f"{own}\n{code}", arguments, **direct)))
        yield results


def run_workers(*arguments, **options):
    with workers(*arguments, **options) as results:
        return [result() for result in results]


def succeeded(done):
    assert done.returncode == 0, done.stderr
    return done
