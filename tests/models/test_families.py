import ast
from pathlib import Path

import xlnet_ernie
from xlnet_ernie.config import FAMILIES
from xlnet_ernie.models.backbone import Backbone
from xlnet_ernie.models.weights import BACKBONES

PACKAGE = Path(xlnet_ernie.__file__).parent


def branches_on_a_family(source):
    """The lines where a family's name is compared, matched, or the key of a table."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare | ast.MatchValue):
            parts = list(ast.walk(node))
        else:
            parts = node.keys if isinstance(node, ast.Dict) else []
        yield from (x.lineno for x in parts if isinstance(x, ast.Constant) and x.value in {*FAMILIES, "bert"})


def test_no_name_of_a_family_is_compared_outside_its_own_files():
    sample = 'a == "xlnet"\nb in ("ernie", 1)\n{"bert": 1}\nprint("xlnet")'
    assert sorted(branches_on_a_family(sample)) == [1, 2, 3]
    found = [
        f"{path.relative_to(PACKAGE)}: {path.read_text().splitlines()[line - 1].strip()}"
        for path in PACKAGE.rglob("*.py")
        if path.parent not in (PACKAGE / "models", PACKAGE / "checkpoints" / "hugging_face")
        for line in branches_on_a_family(path.read_text())
    ]
    assert [line.partition(" Family(")[0] for line in found] == [f'config.py: "{x}":' for x in FAMILIES]


def test_every_family_declares_all_that_differs():
    for name, family in BACKBONES.items():
        assert family.kind == name
        assert [trait for trait in Backbone.__annotations__ if not hasattr(family, trait)] == []
