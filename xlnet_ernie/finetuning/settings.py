"""What a fine-tuning run is asked to do, and the folder that it holds meanwhile."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xlnet_ernie import storage
from xlnet_ernie.checkpoints.checkpoint import Pooling
from xlnet_ernie.checkpoints.source import check_place
from xlnet_ernie.config import Precision
from xlnet_ernie.data.columns import Columns
from xlnet_ernie.errors import shown
from xlnet_ernie.files import locked
from xlnet_ernie.finetuning.catalog import TaskSpec
from xlnet_ernie.finetuning.heritage import Adding
from xlnet_ernie.finetuning.output_folder import UNFINISHED, check_finetuning_folder
from xlnet_ernie.finetuning.stages import Fitting
from xlnet_ernie.text.coverage import MAX_UNKNOWN
from xlnet_ernie.training.cluster import is_chief


@dataclass(frozen=True)
class FineTuningRun:
    """What is None follows from the data and the model."""

    task: TaskSpec
    start_from: str
    train: Path
    out: Path
    held_out: Path | None = None
    columns: Columns = Columns()  # noqa: RUF009 (it is frozen)
    unlabelled: Sequence[str] = ()
    unlabelled_text: str | None = None  # its column
    epochs: int | None = None
    learning_rate: float | None = None
    layer_decay: float = 1.0
    batch_size: int | None = None
    pooling: Pooling | None = None
    max_length: int | None = None
    max_windows: int | None = None
    mem_len: int | None = None
    limit: int | None = None
    seed: int = 0
    new_head: bool = False
    adding: Adding = Adding()  # noqa: RUF009 (it is frozen)
    overwrite: bool = False
    precision: Precision | None = None
    # These may change when the run is resumed.
    max_unknown: float = MAX_UNKNOWN
    accumulate: int = 1
    recompute: bool = False
    xla: bool | None = None  # None: on a TPU only
    tpu: str | None = None
    checkpoint_every: int = 1_000
    keep_checkpoints: int = 2

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder that it writes."""
        check_finetuning_folder(self.out, self.overwrite)
        with locked(self.out) if is_chief() else nullcontext():
            check_finetuning_folder(self.out, self.overwrite)  # another run may have ended just now
            yield

    def fitting(self, rate: float, fixed: dict[str, Any]) -> Fitting:
        """`fixed` is what a resumed run may not change."""
        compiling = {
            "jit_compile": bool(self.xla),
            "accumulate": self.accumulate,
            "recompute": self.recompute,
        }
        place = self.out / UNFINISHED, self.checkpoint_every, self.keep_checkpoints
        return Fitting(rate, self.layer_decay, self.seed, self.batch_size or 32, compiling, *place, fixed)

    def start_compared(self) -> str:
        """The starting model, as a checkpoint names it: a URL without its password."""
        given = str(self.start_from)
        return os.path.normpath(shown(storage.mirror(given)) if storage.is_url(given) else given)

    def start_shown(self) -> str:
        """The starting model, as a record names it."""
        is_folder = isinstance(check_place(self.start_from), Path)
        return Path(self.start_from).resolve().name if is_folder else self.start_from
