"""Build the Dockerfile, serve a new model from the image, and check what a deployment relies on.

    python serving/check_image.py [--engine docker|buildah]

Run it with the Python that has xlnet-ernie installed. It exits 1 at the first check that fails, and removes
the container, the image and the model.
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
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from engines import Buildah, Docker, run

from xlnet_ernie.cli.quiet import hide_library_messages

ROOT = Path(__file__).resolve().parents[1]
COMMAND = (sys.executable, "-m", "xlnet_ernie")
TEXTS = ("a fine film", "a dull one, and far too long", "这部电影很好看。")
TOLERANCE = 1e-5
PATIENCE_SECONDS = 180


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
    model = xe.TextClassifier(xe.XLNet(config), tokenizer, ["bad", "好", "neither"], max_length=32)
    model.save_pretrained(scratch / "classifier")
    xe.export(model, scratch / "models/check")
    run("chmod", "-R", "a+rX", scratch / "models")
    return run(*COMMAND, "predict", scratch / "classifier", text="\n".join(TEXTS))


def check_answers(served: str, predicted: str) -> None:
    rows = [[json.loads(line) for line in output.splitlines()] for output in (served, predicted)]
    got, wanted = (np.array([row.pop("probabilities") for row in side]) for side in rows)
    check(np.ptp(wanted, axis=0).max() > 100 * TOLERANCE, "the model's answers depend on the text")
    check(rows[0] == rows[1], "the labels over gRPC are those of `predict`")
    error = np.abs(got - wanted).max()
    check(error <= TOLERANCE, f"so are the probabilities, within {TOLERANCE:g} (off by {error:.1g})")


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def check_container(engine: Docker | Buildah, models: Path, predicted: str) -> None:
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
    with engine.running(f"{models}:/models:ro", variables, [port], arguments):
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


def choose_engine(name: str | None, scratch: Path) -> Docker | Buildah:
    if name != "buildah" and Docker.has_engine():
        return Docker()
    if name == "docker":
        sys.exit(
            "error: `docker info` fails, so there is no Docker engine. Start one, or use --engine buildah."
        )
    if missing := [tool for tool in ("buildah", "debootstrap", "pgrep", "unshare") if not shutil.which(tool)]:
        sys.exit(f"error: without a Docker engine this needs {', '.join(missing)} on PATH.")
    if os.geteuid() != 0:
        sys.exit("error: without a Docker engine this must run as root, for debootstrap and chroot.")
    return Buildah(scratch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--engine", choices=["docker", "buildah"], help="default: docker if an engine answers"
    )
    name = parser.parse_args().engine
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the cleaning up runs

    with tempfile.TemporaryDirectory(prefix="xlnet-ernie-image-") as folder:
        scratch = Path(folder)
        engine = choose_engine(name, scratch)
        try:
            engine.prepare()
            started = time.monotonic()
            engine.build(ROOT)
            seconds = time.monotonic() - started
            print(
                f"built with {type(engine).__name__} in {seconds:.0f} s: {engine.size() / 1e9:.2f} GB",
                flush=True,
            )
            check_container(engine, scratch / "models", make_model(scratch))
        except subprocess.SubprocessError as error:
            sys.exit(f"FAILED: {error}")
        finally:
            engine.remove()


if __name__ == "__main__":
    main()
