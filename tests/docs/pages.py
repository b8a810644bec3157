"""The manual's pages, as Markdown tokens."""

from markdown_it import MarkdownIt

from tests.docs.workspace import REPOSITORY

PAGES = sorted([*REPOSITORY.glob("README*.md"), *REPOSITORY.glob("docs/**/*.md")])


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def examples(page):
    """The language and the text of each fenced block."""
    return [(token.info, token.content) for token in tokens(page) if token.type == "fence"]


def name_of(page):
    return str(page.relative_to(REPOSITORY))
