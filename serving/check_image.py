"""Build the Dockerfile, serve a new model from the image, and check what a deployment relies on.

    python serving/check_image.py

Run it as root, with the Python that has xlnet-ernie installed. It needs buildah and debootstrap. It exits 1
at the first check that fails, and removes the container, the image and the model.
"""

import argparse
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from xlnet_ernie.cli.process import hide_library_messages

ROOT = Path(__file__).resolve().parents[1]
COMMAND = (sys.executable, "-m", "xlnet_ernie")
TEXTS = ("a fine film", "a dull one, and far too long", "这部电影很好看。")
TOLERANCE = 1e-5
PATIENCE_SECONDS = 180
STOP_SECONDS = 35
# With these, pip in the build trusts and reaches what pip on this machine does.
HOST_SETTINGS = ("/etc/ssl/certs", "/etc/pip.conf", "/etc/xdg/pip")


def run(*command: str | Path, text: str | None = None) -> str:
    """The command's output. Its messages go to our standard error."""
    return subprocess.run(
        command, input=text or "", stdout=subprocess.PIPE, encoding="utf-8", check=True
    ).stdout


def run_aloud(*command: str | Path) -> None:
    subprocess.run(command, stdout=sys.stderr, check=True)


class Buildah:
    """Needs no daemon and no registry: the base is made by debootstrap, and a container is a chroot.

    All storage is in `scratch`. The container shares this machine's network, so it is told to use loopback.
    """

    BASE, IMAGE, CONTAINER = "localhost/base", "localhost/xlnet-ernie", "server"

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.buildah = [
            *("env", "BUILDAH_ISOLATION=chroot", f"TMPDIR={scratch}", "buildah", "--storage-driver=vfs"),
            *(f"--root={scratch / 'storage'}", f"--runroot={scratch / 'state'}"),
        ]

    def prepare(self) -> None:
        tree = self.scratch / "bookworm"
        packages = "--include=python3,python3-venv,ca-certificates"
        # With mounts of its own, so that an interrupted run leaves none in a folder that we then delete.
        run_aloud("unshare", "--mount", "debootstrap", "--variant=minbase", packages, "bookworm", tree)
        self.import_base(tree)
        shutil.rmtree(tree)

    def import_base(self, tree: Path) -> None:
        for package in tree.glob("var/cache/apt/archives/*.deb"):
            package.unlink()
        empty = run(*self.buildah, "from", "scratch").strip()
        run(*self.buildah, "copy", empty, tree, "/")
        run(*self.buildah, "config", "--env=PATH=/usr/sbin:/usr/bin:/sbin:/bin", empty)
        run(*self.buildah, "commit", "--quiet", "--rm", "--format=docker", empty, self.BASE)

    def build(self, source: Path) -> None:
        options = ["--format=docker", "--pull-never", f"--build-arg=BASE_IMAGE={self.BASE}"]
        options += [f"--volume={path}:{path}:ro" for path in HOST_SETTINGS if Path(path).exists()]
        run_aloud(*self.buildah, "build", *options, f"--tag={self.IMAGE}", source)

    def size(self) -> int:
        return sum(layer["size"] for layer in json.loads(self._inspect()["Manifest"])["layers"])

    def settings(self) -> dict[str, Any]:
        return dict(self._inspect()["Docker"]["config"])

    @contextmanager
    def running(self, volume: str, variables: Sequence[str], arguments: Sequence[str]) -> Iterator[None]:
        run(*self.buildah, "from", "--pull-never", f"--name={self.CONTAINER}", self.IMAGE)
        self.options = [f"--volume={volume}", *(f"--env={variable}" for variable in variables)]
        command = [*self.settings()["Entrypoint"], *arguments, "--host=127.0.0.1"]
        self.process = subprocess.Popen(
            self._in_container(command), stdin=subprocess.DEVNULL, stdout=sys.stderr
        )
        try:
            yield
        finally:
            if self.is_running():
                for pid in _descendants(self.process.pid)[-1:] or [self.process.pid]:
                    os.kill(pid, signal.SIGKILL)
            self.process.wait()
            run(*self.buildah, "rm", self.CONTAINER)

    def is_running(self) -> bool:
        return self.process.poll() is None

    def inside(self, command: Sequence[str]) -> subprocess.CompletedProcess[str]:
        return subprocess.run(self._in_container(command), input="", capture_output=True, text=True)

    def terminate(self) -> int:
        """Signal what Docker would: the entrypoint's process, the first that is not buildah's own."""
        commands = {pid: Path(f"/proc/{pid}/cmdline").read_bytes() for pid in _descendants(self.process.pid)}
        os.kill(next(pid for pid in commands if not commands[pid].startswith(b"buildah")), signal.SIGTERM)
        return self.process.wait(STOP_SECONDS)

    def _in_container(self, command: Sequence[str]) -> list[str]:
        return [*self.buildah, "run", *self.options, self.CONTAINER, "--", *command]

    def _inspect(self) -> Any:
        return json.loads(run(*self.buildah, "inspect", "--type=image", self.IMAGE))


def _descendants(parent: int) -> list[int]:
    """Each process comes before its children."""
    children = subprocess.run(["pgrep", "-P", str(parent)], capture_output=True, text=True).stdout.split()
    return [pid for child in map(int, children) for pid in (child, *_descendants(child))]


def check(holds: object, claim: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {claim}")
    print(f"ok: {claim}", flush=True)


def make_model(scratch: Path) -> str:
    """Export a small classifier to `scratch`/models/check, and return what `predict` says of TEXTS."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    hide_library_messages()
    import keras

    import xlnet_ernie as xe
    from xlnet_ernie.text.vocabulary import train_tokenizer

    keras.utils.set_random_seed(0)
    tokenizer = train_tokenizer(TEXTS * 20, 300)
    # Untrained, with weights large enough that each text gets an answer of its own.
    config = xe.EncoderConfig.of_size("xlnet", "tiny", tokenizer.vocab_size, layers=1, initializer_range=0.1)
    model = xe.TextClassifier(xe.XLNet(config), tokenizer, labels=["bad", "好", "neither"], max_length=32)
    model.save_pretrained(scratch / "classifier")
    xe.export(model, scratch / "models/check")
    run("chmod", "-R", "a+rX", scratch / "models")
    return run(*COMMAND, "predict", scratch / "classifier", text="\n".join(TEXTS))


def check_answers(served: str, predicted: str) -> None:
    rows = [[json.loads(line) for line in output.splitlines()] for output in (served, predicted)]
    got, wanted = (np.array([row["probabilities"] for row in side]) for side in rows)
    labels = [[row["label"] for row in side] for side in rows]
    check(np.ptp(wanted, axis=0).max() > 100 * TOLERANCE, "the model's answers depend on the text")
    check(labels[0] == labels[1], "the labels over gRPC are those of `predict`")
    error = np.abs(got - wanted).max()
    check(error <= TOLERANCE, f"so are the probabilities, within {TOLERANCE:g} (off by {error:.1g})")


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def check_container(engine: Buildah, models: Path, predicted: str) -> None:
    settings = engine.settings()
    check(set(settings["ExposedPorts"]) == {"8500/tcp", "8501/tcp"}, "the image exposes 8500 and 8501")
    defaults = {"MODEL_BASE_PATH=/models", "MODEL_NAME=model"}
    check(defaults <= set(settings["Env"]), "its default model is /models/model")
    _, *healthcheck = settings["Healthcheck"]["Test"]

    def healthy() -> bool:
        return engine.inside(healthcheck).returncode == 0

    def soon(condition: Callable[[], bool]) -> bool:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while engine.is_running() and time.monotonic() < deadline:
            if condition():
                return engine.is_running()
            time.sleep(2)
        return False

    port, rest_port, health_port = free_ports(3)
    variables = ["MODEL_NAME=check", f"SERVER_HEALTH_PORT={health_port}"]
    arguments = [f"--port={port}", f"--rest_api_port={rest_port}"]
    with engine.running(f"{models}:/models:ro", variables, arguments):
        check(soon(healthy), "the health check passes, with the ports changed by the container's arguments")
        user = engine.inside(["id", "-u"]).stdout.strip()
        check(user.isdigit() and int(user) != 0, f"the user is not root (uid {user})")
        served = run(*COMMAND, "query", f"--target=127.0.0.1:{port}", "--name=check", *TEXTS)
        check_answers(served, predicted)

        (models / "check/1").rename(models / "check/aside")
        check(soon(lambda: not healthy()), "the health check fails once the only version is removed")
        (models / "check/aside").rename(models / "check/2")
        check(soon(healthy), "it passes again when a version arrives")
        status = engine.terminate()
        check(status == 0, f"the container exits 0 on SIGTERM (status {status})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--engine", choices=["buildah"], help="the only one")
    parser.parse_args()
    if missing := [tool for tool in ("buildah", "debootstrap", "pgrep", "unshare") if not shutil.which(tool)]:
        sys.exit(f"error: this needs {', '.join(missing)} on PATH.")
    if os.geteuid() != 0:
        sys.exit("error: this must run as root, for debootstrap and chroot.")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the cleaning up runs

    with tempfile.TemporaryDirectory(prefix="xlnet-ernie-image-") as folder:
        scratch = Path(folder)
        engine = Buildah(scratch)
        try:
            engine.prepare()
            started = time.monotonic()
            engine.build(ROOT)
            seconds = time.monotonic() - started
            print(f"built in {seconds:.0f} s: {engine.size() / 1e9:.2f} GB", flush=True)
            check_container(engine, scratch / "models", make_model(scratch))
        except subprocess.SubprocessError as error:
            sys.exit(f"FAILED: {error}")


if __name__ == "__main__":
    main()
