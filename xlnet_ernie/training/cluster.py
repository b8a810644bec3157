"""This process's place among the workers that TF_CONFIG lists. It does not import TensorFlow."""

import json
import os
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from xlnet_ernie.errors import UserError

_Job = Literal["chief", "worker"]
_EXAMPLE = '{"cluster": {"worker": ["a:7070", "b:7070"]}, "task": {"type": "worker", "index": 0}}'


class _Task(BaseModel):
    type: _Job
    index: int = Field(ge=0)


class _Config(BaseModel):
    cluster: dict[_Job, Annotated[list[Annotated[str, Field(pattern=r"^\S+:\d+$")]], Field(min_length=1)]]
    task: _Task


class Cluster(NamedTuple):
    chief_job: str  # its first task is the chief
    is_chief: bool


def find_cluster() -> Cluster | None:
    if (text := os.environ.get("TF_CONFIG", "").strip()) in ("", "{}"):
        return None
    try:
        config = _Config.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        problem = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
        raise UserError(f"TF_CONFIG: {problem}. It should look like {_EXAMPLE}") from None
    task, chief_job = config.task, "chief" if "chief" in config.cluster else "worker"
    if task.index >= len(config.cluster.get(task.type, ())):
        raise UserError(
            f"TF_CONFIG: the cluster {json.dumps(config.cluster)} has no {task.type} {task.index}"
        )
    return Cluster(chief_job, (task.type, task.index) == (chief_job, 0))


def is_chief() -> bool:
    """Whether this process writes the results. One on its own does."""
    cluster = find_cluster()
    return cluster is None or cluster.is_chief
