"""What training commands share: options for devices and checkpoints, and how a worker ends."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Literal

import typer

from xlnet_ernie import storage
from xlnet_ernie.errors import UserError, memory_advice, shown

Tpu = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Train on a TPU: `local` on a TPU VM, or grpc://HOST:PORT."),
]
ACCUMULATE = typer.Option(
    min=1, metavar="N", help="Read each batch in N turns, to save memory.", show_default="1"
)
Precision = Annotated[
    Literal["float32", "mixed_bfloat16", "mixed_float16"] | None,
    typer.Option(show_default="float32", help="Of the arithmetic. Weights stay in float32."),
]
Xla = Annotated[bool | None, typer.Option(help="Compile the training step.", show_default=False)]
Recompute = Annotated[
    bool | None, typer.Option(help="Compute activations twice, to save memory.", show_default=False)
]
CHECKPOINT_EVERY = typer.Option(min=1, metavar="N", help="Steps.", show_default="1000")
KEEP_CHECKPOINTS = typer.Option(min=1, metavar="N", show_default="2", help="How many of the latest to keep.")
TO_SAVE_MEMORY = "Raise --accumulate, which changes no result, or lower --batch-size"
_OF_A_LOST_WORKER = ("UnavailableError", "AbortedError", "CancelledError", "DeadlineExceededError")


@contextmanager
def as_worker(to_save_memory: str = TO_SAVE_MEMORY) -> Iterator[bool]:
    """Gives whether to print the result. One of several workers that fails ends its process at once.

    After an orderly exit it would count as finished, and the others might wait for it for ever.
    """
    from xlnet_ernie.training.cluster import find_cluster

    if (cluster := find_cluster()) is None:
        with memory_advice(to_save_memory):
            yield True
        return
    try:
        with memory_advice(to_save_memory):
            yield cluster.is_chief
    except KeyboardInterrupt:
        storage.clean_up()
        os._exit(130)
    except Exception as error:
        mistake = isinstance(error, UserError | OSError)
        if mistake:
            print(shown(f"error: {error}"), file=sys.stderr)
        elif type(error).__name__ in _OF_A_LOST_WORKER:
            cause = " ".join(str(error).split())[-400:]
            print(f"error: lost another worker. Start them all again to resume. ({cause})", file=sys.stderr)
        else:
            traceback.print_exc()
        sys.stderr.flush()
        storage.clean_up()
        os._exit(2 if mistake else 1)
