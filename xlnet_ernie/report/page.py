"""What every report is made of: escaped markup, tables, the page around them, and its file."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path

from xlnet_ernie.errors import FileError
from xlnet_ernie.files import write_atomically

# How a report begins, and so how an earlier one is told from the user's own files.
_OPENING = '<!DOCTYPE html>\n<html lang="en"><head><meta name="generator" content="xlnet-ernie report">'
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
* { box-sizing: border-box }
body { margin: 0 auto; padding: 1.5rem 1rem 3rem; max-width: 72rem; color: #1c2430; background: #fff;
  font: 15px/1.5 system-ui, "PingFang SC", "Microsoft YaHei", "Noto Sans CJK SC", sans-serif;
  print-color-adjust: exact }
h1, h3, p, dd, .name { overflow-wrap: anywhere }
h1 { margin: 0; font-size: 1.7rem; line-height: 1.25 }
h2 { margin: 2.2rem 0 .4rem; font-size: 1.2rem }
h3 { margin: 0; font-size: 1rem }
p { margin: .4rem 0 .8rem; max-width: 50rem }
p, dt, small, thead { color: #566170 }
small { font-size: .8rem; font-weight: normal }
dl { display: grid; grid-template-columns: repeat(auto-fill, minmax(9.5rem, 1fr)); gap: .7rem 1rem }
dt { font-size: .8rem }
dd { margin: 0 }
.scroll { overflow-x: auto; margin: .8rem 0;  /* shaded on the right while there is more to scroll to */
  background: linear-gradient(#fff, #fff) right / 1.5rem 100% no-repeat local,
    linear-gradient(to left, #1c243040, #1c243000) right / 1rem 100% no-repeat }
table { width: 100%; border-spacing: 0; font-size: .9rem; font-variant-numeric: tabular-nums }
th, td { padding: .4rem .6rem; border-bottom: 1px solid #dfe3e9; text-align: right }
th { font-weight: 500 }
thead th { vertical-align: bottom; font-size: .8rem }
td { white-space: nowrap }
tr > :first-child { position: sticky; left: 0; padding-left: 0; background: #fff; text-align: left }
tbody th { min-width: 10.5rem; overflow-wrap: anywhere }
strong { color: #b3261e; font-weight: 600 }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(19rem, 100%), 1fr)); gap: 1rem }
figure { display: flex; flex-direction: column; justify-content: space-between; margin: 0;
  padding: .7rem; border: 1px solid #dfe3e9; border-radius: 6px; break-inside: avoid }
figure svg { display: block; width: 100%; height: auto }
.lanes { display: grid; grid-template-columns: 9.5rem minmax(0, 1fr); gap: 3px .5rem; align-items: center;
  font-size: .9rem }
.lanes svg { display: block; width: 100% }
.prose tr > * { position: static; text-align: left; vertical-align: top; white-space: pre-line;
  overflow-wrap: anywhere }
.prose tbody th { font-weight: normal }
.prose td { min-width: 7rem; max-width: 18rem }
.narrow { max-width: 40rem }
.matrix { width: auto }
.matrix td, .matrix thead th { min-width: 2.4rem; padding: .3rem .4rem; text-align: center }
.matrix tbody th { min-width: 7rem; max-width: 14rem; padding-block: .3rem }
.matrix span { display: inline-block; max-width: 9rem; overflow-wrap: anywhere; vertical-align: bottom }
.upright span { max-height: 10.5em; overflow: hidden }
.upright .stacked { width: 1.2em }
.upright .turned { writing-mode: vertical-rl; text-orientation: sideways; white-space: nowrap;
  text-overflow: ellipsis }
"""


class Html(str):
    """Markup. Any other value is text, and is escaped where it is placed."""


def join(parts: Iterable[object]) -> Html:
    return Html("".join(part if isinstance(part, Html) else escape(str(part)) for part in parts))


def tag(name: str, *children: object, **attributes: object) -> Html:
    """An element. In attribute names, `class_` is `class` and `aria_label` is `aria-label`."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"' for key, value in attributes.items()
    )
    return Html(f"<{name}{pairs}>{join(children)}</{name}>")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Html:
    """The first cell names its row, and stays in view while a narrow screen scrolls the others."""
    head = tag("thead", tag("tr", *(tag("th", cell, scope="col") for cell in header)))
    body = (
        tag("tr", tag("th", name, scope="row"), *(tag("td", cell) for cell in cells)) for name, *cells in rows
    )
    return tag("div", tag("table", head, tag("tbody", *body)), class_="scroll", tabindex=0)


def facts(values: Mapping[str, object]) -> Html:
    return tag("dl", *(tag("div", tag("dt", name), tag("dd", value)) for name, value in values.items()))


def section(title: str, *content: Html) -> Html:
    return tag("section", tag("h2", title), *content)


def page(title: str, *content: Html) -> str:
    text = (
        f'{_OPENING}<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        f"{tag('title', title)}\n<style>{_STYLE}</style></head>\n"
        f"{tag('body', tag('h1', title), *content)}</html>\n"
    )
    return text.encode(errors="replace").decode()  # a folder's name need not be valid UTF-8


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
