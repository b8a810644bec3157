"""What an export's checks share."""

from collections.abc import Iterator
from typing import Any

from xlnet_ernie.errors import UserError


class Unfit(UserError):
    """An export has failed one of its checks."""

    def __str__(self) -> str:
        return f"the model is not exported: {super().__str__()}"


def all_nodes(meta_graph: Any) -> Iterator[Any]:
    """Of the main graph, and of every function."""
    yield from meta_graph.graph_def.node
    for function in meta_graph.graph_def.library.function:
        yield from function.node_def
