"""Fine-tuning tasks by name, and the model that a folder holds."""

import pkgutil
from importlib import import_module
from pathlib import Path

from xlnet_ernie.checkpoints.loading import load_checkpoint
from xlnet_ernie.errors import UserError, suggest
from xlnet_ernie.finetuning.model import TaskModel
from xlnet_ernie.runtime.encoder import TextEncoder


def task_model(name: str) -> type[TaskModel]:
    """The `TaskModel` whose `task` is `name`, from the file of that name beside this one."""
    files = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent / "tasks")])]
    if name in files and (model := _model_in(name)):
        return model
    raise UserError(f"unknown task {name!r}. {suggest(name, filter(_model_in, files))}")


def load_model(
    model: str | Path, max_length: int | None = None, max_windows: int | None = None
) -> TextEncoder:
    """A fine-tuned model as its task's class, and any other as a bare encoder."""
    checkpoint = load_checkpoint(model)
    model_type = task_model(checkpoint.fine_tuned[0].task) if checkpoint.fine_tuned else TextEncoder
    return model_type.from_pretrained(checkpoint, max_length=max_length, max_windows=max_windows)


def _model_in(file: str) -> type[TaskModel] | None:
    values = vars(import_module(f"{__package__}.tasks.{file}" + ".task" * (file in ("tag", "qa")))).values()
    models = [value for value in values if isinstance(value, type) and issubclass(value, TaskModel)]
    return next((model for model in models if getattr(model, "task", None) == file), None)
