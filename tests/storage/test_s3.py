"""The whole path in real processes, with every file on an S3 server and none kept between them."""

import json
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest

from tests.samples import labelled
from tests.storage.seaweed import Seaweed
from tests.training.cases import MICRO, assert_close
from tests.training.processes import COMMAND, run, run_workers, started, succeeded
from xlnet_ernie.checkpoints.tensor_files import read_tensors
from xlnet_ernie.client import Client

pytestmark = [pytest.mark.scale, pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS")]


def on_sending(name, code):
    """Code that runs `code` once, just before a file of this name is sent."""
    return f"""
import os, pathlib, signal, time, s3fs
put, done = s3fs.S3FileSystem._put_file, []
async def hooked(self, local, key, **options):
    if key.endswith({name!r}) and not done:
        done.append(key)
        {code}
    return await put(self, local, key, **options)
s3fs.S3FileSystem._put_file = hooked
"""


KILL = "os.kill(os.getpid(), signal.SIGKILL)"


def until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.2)
    pytest.fail("it never happened")


@pytest.fixture
def store(tmp_path, monkeypatch):
    (tmp_path / "store").mkdir(), (tmp_path / "scratch").mkdir()
    server = Seaweed(tmp_path / "store")
    for name, value in (server.environment | {"TMPDIR": str(tmp_path / "scratch")}).items():
        monkeypatch.setenv(name, value)
    try:
        server.start()
        yield server
    finally:
        server.stop()


def test_from_pretraining_to_a_version_swap(store, corpus_file, tmp_path, monkeypatch):
    fs, root = store.fs, "s3://bucket/a b"
    recipe = MICRO | {"tasks": ["permutation_lm"], "steps": 8, "checkpoint_every": 2, "evaluations": 2}
    rows = [json.dumps({"text": text, "label": label}) for text, label in zip(*labelled(24), strict=True)]
    fs.put_file(corpus_file, f"{root}/text/{corpus_file.name}")
    fs.pipe(
        {f"{root}/recipe.yaml": json.dumps(recipe).encode(), f"{root}/rows.jsonl": "\n".join(rows).encode()}
    )

    pretrain = ("pretrain", f"{root}/text", "--recipe", f"{root}/recipe.yaml", "--json", "--out")
    alone = json.loads(succeeded(run(*pretrain, tmp_path / "alone")).stdout)
    assert not list((tmp_path / "scratch").glob("xlnet-ernie-*"))
    killed = run(*pretrain, f"{root}/run", before=on_sending("step-4/state.safetensors", KILL))
    assert killed.returncode == -signal.SIGKILL and fs.exists(f"{root}/run/checkpoints/step-4")
    chief, _ = map(succeeded, run_workers(*pretrain, f"{root}/run"))
    resumed = json.loads(chief.stdout)
    assert (resumed["resumed_from"], resumed["replicas"]) == (2, 2) and "damaged" not in chief.stderr
    assert resumed["tasks"]["permutation_lm"] == pytest.approx(alone["tasks"]["permutation_lm"], rel=1e-4)
    fs.get(f"{root}/run", str(tmp_path / "run"), recursive=True)
    assert_close(*(read_tensors(tmp_path / name / "weights.safetensors") for name in ("run", "alone")))
    assert not [key for key in fs.find(f"{root}/run") if any(x in key for x in ("/.", "corpus", "step-"))]

    finetune = (
        "finetune",
        f"{root}/rows.jsonl",
        "--task",
        "classify",
        "--epochs",
        1,
        "--from",
        f"{root}/run",
    )
    reached, go = tmp_path / "reached", tmp_path / "go"
    wait = f"open({str(reached)!r}, 'w')\n        while not os.path.exists({str(go)!r}): time.sleep(0.1)"
    code = on_sending("weights.safetensors", wait) + "s3fs.S3FileSystem.retries = 1\n" + COMMAND
    with started(code, [*finetune, "--out", f"{root}/tuned"], AWS_MAX_ATTEMPTS="1") as result:
        until(reached.exists)
        store.stop()
        go.touch()
        time.sleep(2)
        store.start()
        assert "Trying again" in succeeded(result()).stderr

    export = ("export", f"{root}/tuned", "--out", f"{root}/models")
    assert succeeded(run(*export)).stdout == f"{root}/models/1\n"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = subprocess.Popen([sys.executable, "-c", COMMAND, "serve", f"{root}/models", "--port", str(port)])
    try:
        until(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0)
        with Client(f"127.0.0.1:{port}", "models") as client:

            def version():
                return client.predict({"text": ["a cat"]}).version

            assert run(*export, before=on_sending("saved_model.pb", KILL)).returncode == -signal.SIGKILL
            store.stop()
            time.sleep(2)
            assert version() == 1
            store.start()
            assert succeeded(run(*export)).stdout == f"{root}/models/3\n"
            until(lambda: (now := version()) == 3 or (now != 1 and pytest.fail(f"version {now} answered")))
    finally:
        server.terminate()
        server.wait()

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    refused = run(*export)
    assert refused.returncode == 2 and refused.stderr.startswith(f"error: {root}/models: cannot be read")
