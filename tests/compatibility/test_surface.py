import re
from pathlib import Path

from tests.compatibility import surface

HERE = Path(__file__).parent


def test_the_public_surface_is_the_pinned_one():
    """A line of public.txt may be added, or gain an optional argument. None may go."""
    assert surface.lines() == (HERE / "public.txt").read_text().splitlines()


def test_every_public_name_is_in_the_manual_and_has_a_docstring():
    docs = HERE.parents[1] / "docs"
    words = set(
        re.findall(r"\w+", "".join((docs / f"{x}.md").read_text() for x in ("api", "writing-a-task")))
    )
    for name, value in surface.public():
        if callable(value) and not name.endswith(".call"):  # a layer's own docstring gives its shapes
            assert name.rpartition(".")[2] in words, name
            assert value.__doc__ and not re.match(r"\w+\(", value.__doc__), name  # one that Python made up
