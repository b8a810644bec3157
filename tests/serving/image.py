"""The image's entrypoint, run outside a container with only the image's packages."""

import os
import re
import socket
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PATIENCE = 120
ROOT = Path(__file__).parents[2]
REQUIREMENTS = [
    line for line in (ROOT / "serving/requirements.txt").read_text().splitlines() if not line.startswith("#")
]


@cache
def modules_outside(*requirements):
    """Installed modules that `requirements` would not bring."""
    inside, wanted = {"xlnet-ernie"}, list(map(Requirement, requirements))
    while wanted:
        requirement = wanted.pop()
        name = canonicalize_name(requirement.name)
        if name not in inside and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
            inside.add(name)
            wanted += map(Requirement, metadata.requires(name) or [])
    inside.discard("libclang")  # The Dockerfile removes it.
    owners = metadata.packages_distributions()
    return [module for module, names in owners.items() if inside.isdisjoint(map(canonicalize_name, names))]


def without(modules, code="from xlnet_ernie.cli.main import main; main()"):
    """A Python command in which `modules` cannot be imported."""
    return [sys.executable, "-c", f"import sys; sys.modules.update(dict.fromkeys({modules!r}))\n{code}"]


def run(*command, **options):
    return subprocess.run(
        command, capture_output=True, encoding="utf-8", timeout=PATIENCE, cwd=ROOT, **options
    )


def path_with(folder, name, script):
    """A PATH on which the command `name` is the Python `script`."""
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!{sys.executable}\n{script}\n")
    (folder / name).chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"


@contextmanager
def entrypoint(model, scratch, *arguments):
    """Yields the process, and its ports under "gRPC", "REST" and "health"."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    environment |= {
        "MODEL_BASE_PATH": str(model.parent),
        "MODEL_NAME": model.name,
        "SERVER_HEALTH_PORT": "0",
        "PYTHONPATH": str(ROOT),
        "PATH": path_with(scratch / "bin", "xlnet-ernie", without(modules_outside(*REQUIREMENTS))[-1]),
    }
    rest_port = f"--rest_api_port={free_port()}"
    command = ["sh", "serving/entrypoint.sh", "--host=127.0.0.1", "--port=0", rest_port, *arguments]
    with subprocess.Popen(command, cwd=ROOT, env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            log = ""
            while "gRPC on" not in log and (line := server.stderr.readline()):
                log += line
            ports = dict(re.findall(r"(\w+) on (?:https?://)?127\.0\.0\.1:(\d+)", log))
            assert ports.keys() == {"gRPC", "REST", "health"}, log
            yield server, ports
        finally:
            server.kill()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
