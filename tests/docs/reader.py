"""Someone who types in a page's examples, in order."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.docs.workspace import LABELS, TEXTS

PORTS = ("8500", "8501", "8502")


class Reader(ExitStack):
    """Works in the current folder. Servers get free ports on loopback, whatever the page says."""

    def __init__(self, cli):
        super().__init__()
        self._cli, self._serving, self._names = cli, None, {"texts": TEXTS, "labels": LABELS}
        self._given = {*map(str, Path("runs").iterdir()), "models/intents"}
        self._ports = {}

    @property
    def target(self):
        """The gRPC address of the server, once there is one."""
        return self._serving and f"127.0.0.1:{self._ports[PORTS[0]]}"

    def python(self, code):
        if file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code)
            return
        if PORTS[0] in code:
            self._need_server()
        self._make_room(re.findall(r'save_pretrained\("(.+?)"', code))
        exec(self._local(code), self._names)

    def yaml(self, recipe):
        Path("recipe.yaml").write_text(recipe)
        self._cli("pretrain", "wiki/", "--recipe", "recipe.yaml", "--out", "runs/recipe")
        shutil.rmtree("runs/recipe")

    def sh(self, script):
        if "xlnet-ernie" not in script:
            self._other_program(script)
            return
        for line in script.replace("\\\n", "").splitlines():
            before, _, command = line.rpartition(" | ")
            if not (words := shlex.split(command, comments=True)):
                continue
            if words[0] != "xlnet-ernie":
                self._other_program(command)
            elif words[1] == "serve":
                self._serve(words[2:])
            else:
                self._command(words[1:], _bash(before))

    def _command(self, words, stdin):
        if words[0] == "query" and "--target" not in words:
            words += ["--target", f"127.0.0.1:{PORTS[0]}"]
        if "--out" in words:
            self._make_room([words[words.index("--out") + 1]])
        self._cli(*map(self._local, words), stdin=stdin)

    def _other_program(self, script):
        if not shutil.which(program := script.split()[0]):
            pytest.skip(f"{program} is not on PATH")
        self._need_server()
        _bash(self._local(script))

    def _make_room(self, folders):
        """A model that the workspace supplies gives way, once, to a page that makes it."""
        for folder in self._given.intersection(folders):
            shutil.rmtree(folder, ignore_errors=True)
            self._given.remove(folder)

    def _need_server(self):
        if self._serving is None:
            self._serve(["models/sentiment", "--rest-port", PORTS[1]])

    def _serve(self, words):
        if self._serving is not None:
            _stop(self._serving)
        with ExitStack() as held:
            free = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in PORTS]
            self._ports = {port: str(each.getsockname()[1]) for port, each in zip(PORTS, free, strict=True)}
        words = [self._local(word).replace("=/models", "=models") for word in ["--port", PORTS[0], *words]]
        command = [sys.executable, "-m", "xlnet_ernie", "serve", *words]
        self._serving = self.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        self.callback(_stop, self._serving)
        said = []
        while not (said and "Serving" in said[-1]):
            said.append(self._serving.stderr.readline())
            assert said[-1], "".join(said)

    def _local(self, text):
        return re.sub(r"\b850\d\b", lambda port: self._ports[port[0]], text).replace("0.0.0.0", "127.0.0.1")


def _bash(script):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "no_proxy": "*"}
    strict = 'curl() { command curl --fail "$@"; }\n'
    done = subprocess.run(["bash", "-ec", strict + script], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def _stop(server):
    server.terminate()
    assert server.wait() == 0
