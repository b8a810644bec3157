"""Writes the first tutorial as a notebook: python docs/notebook.py"""

import json
import re
from pathlib import Path

PAGE = Path(__file__).parent / "tutorials/tickets.md"


def notebook():
    """The page's printed output is left out, since running a cell gives it."""
    parts, cells = re.split(r"(?ms)^```(\w+)\n(.*?)^```\n", PAGE.read_text(encoding="utf-8")), []
    for prose, language, code in zip(parts[::3], [*parts[1::3], ""], [*parts[2::3], ""], strict=True):
        if prose.strip():
            cells.append({"cell_type": "markdown", "source": prose.strip()})
        if language in ("sh", "python"):
            source = re.sub("(?m)^xlnet-ernie", "!xlnet-ernie", code.strip())
            cells.append({"cell_type": "code", "source": source, "outputs": [], "execution_count": None})
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    whole = {"nbformat": 4, "nbformat_minor": 4, "metadata": {"kernelspec": kernel}}
    return json.dumps(whole | {"cells": [cell | {"metadata": {}} for cell in cells]}, indent=1) + "\n"


if __name__ == "__main__":
    PAGE.with_suffix(".ipynb").write_text(notebook(), encoding="utf-8")
