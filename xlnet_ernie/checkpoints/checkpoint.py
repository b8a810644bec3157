"""A model as plain values, whatever it was read from."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import Field

from xlnet_ernie.config import EncoderConfig, Settings
from xlnet_ernie.text.tokenizer import Tokenizer


class TaskRecord(Settings):
    """A pre-training task that a model has learnt, with its row of the task table."""

    name: str
    task_id: int = Field(ge=0)
    options: dict[str, Any] = Field(default_factory=dict)


class InputFile(Settings):
    """A file that training read. The model keeps where it was and its checksum, and none of its text."""

    path: str
    sha256: str


class FineTuning(Settings):
    """What a fine-tuned model does. Its head is stored under the name `task`."""

    task: str
    labels: tuple[str, ...] = ()
    pair: bool = False
    max_length: int = Field(gt=0)
    max_windows: int = Field(default=1, gt=0)
    options: dict[str, Any] = Field(default_factory=dict)  # whatever else only this task needs


@dataclass(frozen=True)
class Checkpoint:
    """Weights are float32 arrays, named as `models.weights` names them. Absent ones start anew."""

    config: EncoderConfig
    tokenizer: Tokenizer
    backbone: dict[str, np.ndarray]
    heads: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)  # by task name
    tasks: tuple[TaskRecord, ...] = ()
    fine_tuning: FineTuning | None = None
    lexicon: InputFile | None = None
