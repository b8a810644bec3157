"""The command, in a process of its own."""

from tests.serving.image import run, without


def test_a_missing_folder_is_one_line_without_tensorflow(tmp_path):
    result = run(*without(["tensorflow"]), "serve", str(tmp_path / "nothing"), "--port", "0")
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert "no such folder" in result.stderr
