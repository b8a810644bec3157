"""A YAML file of settings, with errors that name their line."""

import re
from pathlib import Path
from typing import Any

import yaml

from xlnet_ernie.errors import FileError


def line_of(problem: str, text: str) -> int | None:
    """The line of the key that a message names."""
    key = re.search(r"unknown key '([^']+)'", problem) or re.match(r"(\w+)[.:]", problem)
    found = key and re.search(rf"^[^#\n]*?\b{re.escape(key[1])}\b['\"]?\s*:", text, re.MULTILINE)
    return text.count("\n", 0, found.start()) + 1 if found else None


def parse_mapping(text: str, path: str | Path) -> dict[str, Any]:
    try:
        values = yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError) as error:  # the second for a date such as 2020-13-01
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise FileError(path, f"is not valid YAML: {problem}", mark and mark.line + 1) from None
    except RecursionError:
        raise FileError(path, "is nested too deeply") from None
    if not isinstance(values, dict):
        raise FileError(path, "must be a mapping of settings, such as 'steps: 1000'")
    return values


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"{key.value!r} is given twice", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)
