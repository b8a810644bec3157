"""The command and the files in serving/, each in a process of its own."""

import configparser
import json
import os
import re
import signal
import subprocess
import sys
from functools import cache
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.server.toys import PATIENCE

ROOT = Path(__file__).parents[2]
REQUIREMENTS = [
    line for line in (ROOT / "serving/requirements.txt").read_text().splitlines() if not line.startswith("#")
]


@cache
def modules_outside_the_image():
    inside, wanted = {"xlnet-ernie"}, [Requirement(line) for line in REQUIREMENTS]
    while wanted:
        requirement = wanted.pop()
        name = canonicalize_name(requirement.name)
        if name not in inside and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
            inside.add(name)
            wanted += map(Requirement, metadata.requires(name) or [])
    owners = metadata.packages_distributions()
    return [module for module, names in owners.items() if inside.isdisjoint(map(canonicalize_name, names))]


def without(modules, code="from xlnet_ernie.cli.main import main; main()"):
    """A Python command in which `modules` cannot be imported."""
    return [sys.executable, "-c", f"import sys; sys.modules.update(dict.fromkeys({modules!r}))\n{code}"]


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, cwd=ROOT, **options)


def test_the_image_asks_for_the_versions_that_the_package_does():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg", encoding="utf-8")
    assert set(REQUIREMENTS) < set(setup["options"]["install_requires"].splitlines())


def test_the_entrypoint_serves_with_only_the_images_packages_and_exits_0_on_sigterm(toys, tmp_path):
    outside = modules_outside_the_image()
    assert {"matplotlib", "sklearn", "sentencepiece"} <= set(outside)
    command = tmp_path / "xlnet-ernie"
    command.write_text(f"#!{sys.executable}\n{without(outside)[-1]}\n")
    command.chmod(0o755)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    environment |= {"MODEL_BASE_PATH": str(toys.parent), "MODEL_NAME": "toy", "PYTHONPATH": str(ROOT)}
    environment["PATH"] = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    entrypoint = ["sh", "serving/entrypoint.sh", "--host", "127.0.0.1", "--port", "0", "--rest-port", "0"]

    with subprocess.Popen(entrypoint, cwd=ROOT, env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            log = ""
            while "gRPC on" not in log and (line := server.stderr.readline()):
                log += line
            assert "gRPC on" in log
            port = re.search(r"gRPC on 127\.0\.0\.1:(\d+)", log)[1]
            assert run(sys.executable, "serving/healthcheck.py", port).returncode == 0

            query = [*without([*outside, "tensorflow"]), "query", "--target", f"127.0.0.1:{port}"]
            assert run(*query, "好").stdout == '{"label": "好", "score": 6.0}\n'
            refused = run(*query, "--signature", "parse", "my secret")
            assert (refused.returncode, len(refused.stderr.splitlines())) == (2, 1)

            server.send_signal(signal.SIGTERM)
            assert "my secret" not in server.stderr.read()
            assert server.wait(PATIENCE) == 0
        finally:
            server.kill()


def test_a_missing_folder_is_one_line_without_tensorflow(tmp_path):
    result = run(*without(["tensorflow"]), "serve", str(tmp_path / "nothing"), "--port", "0")
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert "no such folder" in result.stderr


def test_the_example_client_needs_nothing_of_ours(server):
    script = "import runpy; runpy.run_path('serving/example_client.py', run_name='__main__')"
    command = [
        *without(["xlnet_ernie", *modules_outside_the_image()], script),
        "--name",
        "toy",
        "--target",
        f"127.0.0.1:{server.port}",
    ]
    result = run(*command, input="A\r\n好\n" * 20)
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert rows == [{"label": "a", "score": 2}, {"label": "好", "score": 6}] * 20, result.stderr
