import subprocess
import sys

import pytest

from tests.report.runs import write_run
from xlnet_ernie.cli.report import report
from xlnet_ernie.errors import UserError
from xlnet_ernie.report.page import render


def test_the_command_prints_its_page_and_imports_no_tensorflow(tmp_path):
    run = write_run(tmp_path / "中文")
    command = [sys.executable, "-X", "importtime", "-m", "xlnet_ernie", "report", run]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    assert result.stdout == f"{run / 'report.html'}\n"
    assert "<h1>中文</h1>" in (run / "report.html").read_text(encoding="utf-8")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "matplotlib" in imported and not imported & {"tensorflow", "keras"}


def test_an_earlier_report_is_replaced(tmp_path):
    out = tmp_path / "new" / "page.html"
    for name in ("first", "second"):
        report(write_run(tmp_path / name, history=[]), out)
        assert f"<h1>{name}</h1>" in out.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("report.html", "is not a report"),
        ("run.json", "is not a report"),
        (".", "is a folder"),
        ("run.json/page.html", "cannot be written"),
    ],
)
def test_nothing_else_is_overwritten(tmp_path, out, message):
    (write_run(tmp_path, history=[]) / "report.html").write_text("<!DOCTYPE html>\n<p>Mine")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(UserError, match=message):
        report(tmp_path, tmp_path / out)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_a_folder_name_in_another_encoding_can_be_written():
    title = b"caf\xe9".decode(errors="surrogateescape")
    assert b"<h1>caf?</h1>" in render("page.html", title=title, settings={}).encode()
