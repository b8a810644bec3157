"""serving/check_image.py, as far as it goes without building an image."""

import runpy
import sys

import pytest

from tests.serving.image import ROOT, run

SCRIPT = (sys.executable, "serving/check_image.py")


def test_it_says_which_tools_are_missing(tmp_path):
    result = run(*SCRIPT, env={"PATH": str(tmp_path)})
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert "needs buildah, debootstrap" in result.stderr


@pytest.mark.parametrize(
    ("right", "wrong", "message"), [("0.25", "0.2501", "probabilities"), ('"a"', '"b"', "labels")]
)
def test_a_wrong_answer_fails_it(right, wrong, message):
    check_answers = runpy.run_path(str(ROOT / SCRIPT[1]))["check_answers"]
    predicted = '{"label": "a", "probabilities": [0.75, 0.25]}\n{"label": "b", "probabilities": [0.1, 0.9]}\n'
    check_answers(predicted, predicted)
    with pytest.raises(SystemExit, match=f"FAILED: .*{message}"):
        check_answers(predicted.replace(right, wrong), predicted)
