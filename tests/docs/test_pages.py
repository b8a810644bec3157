"""What can be checked of the manual without running it."""

import re
import runpy

import pytest
import typer

from tests.docs.pages import PAGES, name_of, tokens
from tests.docs.workspace import REPOSITORY
from xlnet_ernie.cli.main import app


def links(page):
    inline = [child for token in tokens(page) for child in token.children or ()]
    targets = [child.attrs.get("href") or child.attrs.get("src") for child in inline]
    return [target for target in targets if target and not target.startswith("http")]


def anchors(page):
    parts = tokens(page)
    headings = [parts[at + 1].content for at, part in enumerate(parts) if part.type == "heading_open"]
    marked = re.findall('<a id="(.+?)"', page.read_text(encoding="utf-8"))
    return {*marked, *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere_and_flags_exist(page):
    for link in links(page):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        is_generated = target.name in ("api.md", "commands.md")  # `make site` checks their anchors
        assert target.exists() and (not anchor or is_generated or anchor in anchors(target)), link
    commands = typer.main.get_command(app).commands
    for name, rest in re.findall(r"^ {4}xlnet-ernie (\w+)(.*)", page.read_text(encoding="utf-8"), re.M):
        flags = set(re.findall(r"--[\w-]+", re.sub('".*?"', "", rest)))
        assert flags <= {x for each in commands[name].params for x in each.opts}


def test_both_readmes_list_every_page_and_give_the_same_figures():
    figures = []
    for readme in (REPOSITORY / "README.md", REPOSITORY / "README.zh.md"):
        assert {f"docs/{page.name}" for page in PAGES if page.parent.name == "docs"} <= set(links(readme))
        figures.append(sorted(re.findall(r"\d+\.\d+", readme.read_text(encoding="utf-8"))))
    assert figures[0] == figures[1]


def test_the_notebook_is_the_first_tutorial():
    made = runpy.run_path(str(REPOSITORY / "docs/notebook.py"))["notebook"]()
    assert (REPOSITORY / "docs/tutorials/tickets.ipynb").read_text(encoding="utf-8") == made
