"""What MkDocs adds to these pages: the READMEs, the changelog, and each command's help."""

from html import escape
from pathlib import Path

import typer
from mkdocs.structure.files import File

from xlnet_ernie.cli import help, stock_flags
from xlnet_ernie.cli.main import app

OUTSIDE = {"README.md": "index.md", "README.zh.md": "index.zh.md", "CHANGELOG.md": "changelog.md"}


def on_files(files, config):
    for source, page in OUTSIDE.items():
        text = (Path(__file__).parents[1] / source).read_text(encoding="utf-8").replace("](docs/", "](")
        for other, target in OUTSIDE.items():
            text = text.replace(f"]({other}", f"]({target}")
        files.append(File.generated(config, page, content=text))
    return files


def on_page_markdown(markdown, **_):
    for source, page in OUTSIDE.items():
        markdown = markdown.replace(f"](../../{source}", f"](../{page}")
    return markdown.replace("<!-- commands -->", "\n".join(_commands()))


def _commands():
    for name, command in typer.main.get_command(app).commands.items():
        yield f"## {name}\n\n{command.help}\n\n    {help.example(name)}\n"
        sections = help.sections(command, typer.Context(command))
        if name == "serve":
            sections["TensorFlow Serving's flags"] = stock_flags.help_rows()
        for title, records in sections.items():
            yield f"| {title} | |\n|---|---|"
            yield from (f"| <code>{_cell(flag)}</code> | {_cell(about)} |" for flag, about in records)
            yield ""


def _cell(text):
    return escape(text, quote=False).replace("|", "&#124;")
