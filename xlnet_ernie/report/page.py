"""Filling a report's template, and writing its file."""

import math
from pathlib import Path

import jinja2

from xlnet_ernie.errors import FileError
from xlnet_ernie.files import write_atomically
from xlnet_ernie.report.plots import INK, SHADE, as_svg

# How templates/page.html begins, and so how an earlier report is told from the user's own files.
_OPENING = '<!DOCTYPE html>\n<html lang="en"><head><meta name="generator" content="xlnet-ernie report">'


def _shown(number: float | None, form: str = ",") -> str:
    return "–" if number is None else format(number, form)


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("xlnet_ernie.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_templates.filters.update(shown=_shown, svg=as_svg)
_templates.tests.update(nan=math.isnan)
_templates.globals.update(INK=INK, SHADE=SHADE)


def render(template: str, **values: object) -> str:
    """Every template needs a `title` and `settings`."""
    text = _templates.get_template(template).render(values)
    return text.encode(errors="replace").decode()  # a folder's name or a quoted row need not be valid UTF-8


def write_page(path: Path, text: str) -> None:
    """Write a report to a new file, or over an earlier report."""
    if path.is_dir():
        raise FileError(path, f"is a folder. Give a file name, such as {path / 'report.html'}.")
    if path.exists() and not _is_report(path):
        raise FileError(path, "already exists and is not a report. Choose another file with --out.")
    try:
        target = path.resolve()
        if not target.parent.exists():
            target.parent.mkdir(parents=True)
        write_atomically(target, text)
    except OSError as error:
        raise FileError(
            path, f"cannot be written: {error.strerror}. Choose another file with --out."
        ) from None


def _is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(len(_OPENING)) == _OPENING
