"""Building an image and running one container of it, with Docker or with buildah. For check_image.py."""

import json
import os
import shutil
import signal
import subprocess
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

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


class Docker:
    """The container has a network of its own, and its ports are published on loopback."""

    def __init__(self) -> None:
        self.name = f"xlnet-ernie-check-{uuid.uuid4().hex[:12]}"

    @staticmethod
    def has_engine() -> bool:
        if not shutil.which("docker"):
            return False
        return subprocess.run(["docker", "info"], capture_output=True).returncode == 0

    def prepare(self) -> None:
        """Docker pulls the base by itself."""

    def build(self, source: Path) -> None:
        run_aloud("docker", "build", "--tag", self.name, source)

    def size(self) -> int:
        return int(self._inspect()["Size"])

    def settings(self) -> dict[str, Any]:
        return dict(self._inspect()["Config"])

    @contextmanager
    def running(
        self, volume: str, variables: Sequence[str], ports: Sequence[int], arguments: Sequence[str]
    ) -> Iterator[None]:
        options = ["--read-only", "--tmpfs=/tmp", "--cap-drop=ALL", f"--volume={volume}"]
        options += [f"--env={variable}" for variable in variables]
        options += [f"--publish=127.0.0.1:{port}:{port}" for port in ports]
        try:
            run("docker", "run", "--detach", f"--name={self.name}", *options, self.name, *arguments)
            yield
        finally:
            subprocess.run(["docker", "logs", self.name], stdout=sys.stderr)
            subprocess.run(["docker", "rm", "--force", self.name], capture_output=True)

    def is_running(self) -> bool:
        return bool(self._state()["Running"])

    def inside(self, command: Sequence[str]) -> subprocess.CompletedProcess[str]:
        return subprocess.run(["docker", "exec", self.name, *command], capture_output=True, text=True)

    def terminate(self) -> int:
        run("docker", "stop", "-t", str(STOP_SECONDS), self.name)
        return int(self._state()["ExitCode"])

    def remove(self) -> None:
        subprocess.run(["docker", "image", "rm", self.name], capture_output=True)

    def _inspect(self) -> Any:
        return json.loads(run("docker", "image", "inspect", self.name))[0]

    def _state(self) -> Any:
        return json.loads(run("docker", "container", "inspect", self.name))[0]["State"]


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
    def running(
        self, volume: str, variables: Sequence[str], ports: Sequence[int], arguments: Sequence[str]
    ) -> Iterator[None]:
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

    def remove(self) -> None:
        """The images go when `scratch` does."""

    def _in_container(self, command: Sequence[str]) -> list[str]:
        return [*self.buildah, "run", *self.options, self.CONTAINER, "--", *command]

    def _inspect(self) -> Any:
        return json.loads(run(*self.buildah, "inspect", "--type=image", self.IMAGE))


def _descendants(parent: int) -> list[int]:
    """Each process comes before its children."""
    children = subprocess.run(["pgrep", "-P", str(parent)], capture_output=True, text=True).stdout.split()
    return [pid for child in map(int, children) for pid in (child, *_descendants(child))]
