"""serving/check_image.py, with a stand-in for Docker. No image is built."""

import os
import re
import runpy
import subprocess
import sys

import pytest

from tests.serving.image import ROOT, path_with, run

SCRIPT = (sys.executable, "serving/check_image.py")


@pytest.mark.slow
def test_it_uses_docker_when_an_engine_answers_and_cleans_up(tmp_path):
    path = path_with(tmp_path / "bin", "docker", (ROOT / "tests/serving/docker_stand_in.py").read_text())
    environment = os.environ | {"PATH": path, "STAND_IN_STATE": str(tmp_path), "TMPDIR": str(tmp_path)}
    result = subprocess.run(SCRIPT, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines()[-1] == "ok: the container exits 0 on SIGTERM (status 0)"
    calls = (tmp_path / "calls").read_text()
    assert re.findall(r"--publish=([\d.]+):", calls) == ["127.0.0.1"]
    assert [line.rpartition(" ")[0] for line in calls.splitlines()[-2:]] == ["rm --force", "image rm"]
    assert not list(tmp_path.glob("xlnet-ernie-image-*"))


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--engine=docker"], "there is no Docker engine"), ([], "needs buildah, debootstrap")],
)
def test_it_says_what_is_missing_when_docker_is_only_a_client(tmp_path, options, message):
    path_with(tmp_path, "docker", "raise SystemExit(1)")
    result = run(*SCRIPT, *options, env={"PATH": str(tmp_path)})
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert message in result.stderr


@pytest.mark.parametrize(
    ("right", "wrong", "message"), [("0.25", "0.2501", "probabilities"), ('"a"', '"b"', "labels")]
)
def test_a_wrong_answer_fails_it(monkeypatch, right, wrong, message):
    monkeypatch.syspath_prepend(ROOT / "serving")
    check_answers = runpy.run_path(str(ROOT / SCRIPT[1]))["check_answers"]
    predicted = '{"label": "a", "probabilities": [0.75, 0.25]}\n{"label": "b", "probabilities": [0.1, 0.9]}\n'
    check_answers(predicted, predicted)
    with pytest.raises(SystemExit, match=f"FAILED: .*{message}"):
        check_answers(predicted.replace(right, wrong), predicted)
