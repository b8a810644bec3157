"""Reads a folder in Hugging Face layout: model types xlnet, ernie and bert."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from xlnet_ernie.checkpoints.checkpoint import Checkpoint, HeadRecord, TaskRecord
from xlnet_ernie.checkpoints.damage import check_finite, check_vocabulary, check_zeros
from xlnet_ernie.checkpoints.folder import read_tokenizer
from xlnet_ernie.checkpoints.hugging_face.config import read_config, uses_task_table
from xlnet_ernie.checkpoints.hugging_face.names import (
    HEADS,
    OPTIONAL,
    OUR_KEY,
    PREFIXES,
    Entry,
    HeadMap,
    backbone_entries,
    tag_names,
)
from xlnet_ernie.checkpoints.source import FOREIGN_CONFIG
from xlnet_ernie.checkpoints.tensor_files import WEIGHT_FILES, Tensors, read_tensors
from xlnet_ernie.config import EncoderConfig
from xlnet_ernie.data.stored import read_json
from xlnet_ernie.errors import FileError

log = logging.getLogger(__name__)

LONGEST_WINDOW = 512
FOREIGN_PADDING = 0.25  # the most of a word table that is taken to be spare rows
MULTI_LABEL, REGRESSION = "multi_label_classification", "regression"  # values of their problem_type
_BUFFERS = ("embeddings.position_ids", "embeddings.token_type_ids")


def read_hugging_face(folder: Path, title: str) -> Checkpoint:
    """The model in `folder`. `title` is what the user called it."""
    config_path = folder / FOREIGN_CONFIG
    settings = read_json(config_path)
    config = read_config(settings, config_path)
    path = next((folder / name for name in WEIGHT_FILES if (folder / name).exists()), None)
    if path is None:
        raise FileError(title, "has no weights: neither model.safetensors nor pytorch_model.bin is there")
    tokenizer = read_tokenizer(folder, config)
    check_vocabulary(folder, tokenizer.vocab_size, config.vocab_size, FOREIGN_PADDING)
    if config.backbone == "ernie":
        config = config.replace(mask_token_id=tokenizer.special.mask)

    file = _File(path)
    backbone, new = _backbone(file, config, settings)
    heads, tasks, fine_tuned = {}, [], []
    labels = _labels(settings, config_path)
    for head in HEADS:
        entries = head.entries(config, len(labels))
        task = _saved_task(head, config, settings, len(labels))
        if task is None or not file.has(entries):
            continue
        if head.tied and not file.drop_copy(head.tied, backbone["word_embeddings"]):
            continue  # an output table of its own, which our head has no place for
        heads[task] = {entry.ours: file.take(entry) for entry in entries}
        if head.fine_tuned:
            if task != "tag" and "pooler.kernel" in new:
                raise FileError(path, f"has a {task} head, and not the pooler that it reads")
            fine_tuned.append(_head_record(task, labels, config, settings, config_path))
        else:
            tasks.append(TaskRecord(name=head.task, task_id=0))

    model = Checkpoint(config, tokenizer, backbone, heads, tuple(tasks), tuple(fine_tuned))
    check_zeros(backbone, tokenizer.vocab_size, path, may_be_pruned=True)
    check_finite(model, path)

    parts = {"heads": list(heads), "new": _modules(new), "unused": _modules(file.tensors)}
    notes = [f"{kind}: {', '.join(names)}" for kind, names in parts.items() if names]
    log.info("%s", "; ".join([f"Loaded {title} into the {config.backbone} backbone", *notes]))
    return model


class _File:
    """The tensors that have not been taken yet, under today's names and with no encoder prefix."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.tensors: Tensors = {}
        for name, tensor in read_tensors(path).items():
            name = name.removeprefix(next(filter(name.startswith, PREFIXES.values()), ""))
            name = name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("Norm.beta", "Norm.bias")
            if name not in _BUFFERS:
                self.tensors[name] = tensor
        # Of two tied tensors, a safetensors file keeps either one.
        for usual, other in (
            ("word_embedding.weight", "lm_loss.weight"),
            ("embeddings.word_embeddings.weight", "cls.predictions.decoder.weight"),
        ):
            if other in self.tensors:
                self.tensors.setdefault(usual, self.tensors[other])
        if "cls.predictions.decoder.bias" in self.tensors:
            self.tensors["cls.predictions.bias"] = self.tensors.pop("cls.predictions.decoder.bias")

    def has(self, entries: Iterable[Entry]) -> bool:
        return all(entry.theirs in self.tensors for entry in entries)

    def take(self, entry: Entry) -> np.ndarray:
        if entry.theirs not in self.tensors:
            raise FileError(self.path, f"has no tensor {entry.theirs}, which {FOREIGN_CONFIG} calls for")
        tensor = self.tensors.pop(entry.theirs)
        if tensor.shape != entry.their_shape:
            shapes = f"{list(tensor.shape)}, and {FOREIGN_CONFIG} calls for {list(entry.their_shape)}"
            raise FileError(self.path, f"{entry.theirs} has shape {shapes}")
        if tensor.dtype != np.float32:
            raise FileError(
                self.path, f"{entry.theirs} holds {tensor.dtype}. Quantized weights can't be read."
            )
        return entry.to_ours(tensor)

    def drop_copy(self, name: str, original: np.ndarray) -> bool:
        """Forget the tensor `name` if it only repeats `original`. False if it is there and differs."""
        if name in self.tensors and not np.array_equal(self.tensors[name], original):
            return False
        self.tensors.pop(name, None)
        return True


def _backbone(file: _File, config: EncoderConfig, settings: dict[str, Any]) -> tuple[Tensors, list[str]]:
    """The backbone's weights, and the names of those that start anew."""
    weights, new = {}, []
    for entry in backbone_entries(config):
        switched_off = entry.ours == "task_embeddings" and not uses_task_table(settings)
        if switched_off or (entry.ours in OPTIONAL and not file.has([entry])):
            new.append(entry.ours)
        else:
            weights[entry.ours] = file.take(entry)
    weights.setdefault("task_embeddings", np.zeros((config.task_types, config.width), np.float32))
    return weights, new


def _saved_task(head: HeadMap, config: EncoderConfig, settings: dict[str, Any], labels: int) -> str | None:
    """The task of this head, if the model may have it.

    Fine-tuned heads of different kinds share tensor names, so the class that saved one decides. The
    classifier's also serves for several labels at once, and with one output for regression.
    """
    saved_by_another = head.fine_tuned and head.architecture not in str(settings.get("architectures"))
    if head.backbone != config.backbone or saved_by_another:
        return None
    task, problem = head.task, settings.get("problem_type")
    if task == "classify" and labels == 1 and problem in (None, REGRESSION):
        task, problem, labels = "regress", None, 2
    as_single_label = settings | {"problem_type": None if problem == MULTI_LABEL else problem}
    return task if head.accepts(as_single_label, labels) else None


def _labels(settings: dict[str, Any], path: Path) -> tuple[str, ...]:
    names = settings.get("id2label")
    if not names:
        count = settings.get("num_labels", 2)
        if not isinstance(count, int) or not 0 <= count <= 1_000_000:
            raise FileError(path, f"num_labels cannot be {count!r}")
        return tuple(f"LABEL_{index}" for index in range(count))
    if not isinstance(names, dict) or set(names) != set(map(str, range(len(names)))):
        raise FileError(path, "id2label should give a name to each number from 0 up")
    return tuple(str(names[str(index)]) for index in range(len(names)))


def _head_record(
    task: str, labels: tuple[str, ...], config: EncoderConfig, settings: dict[str, Any], path: Path
) -> HeadRecord:
    limit = config.max_positions if config.backbone == "ernie" else LONGEST_WINDOW
    ours = settings.get(OUR_KEY, {})
    if not isinstance(ours, dict):
        raise FileError(path, f"{OUR_KEY} should be a JSON object")
    values = {"max_length": min(LONGEST_WINDOW, limit), **ours, "task": task}
    if task == "classify":
        values["labels"] = labels
        values["options"] = {"multi_label": True} if settings.get("problem_type") == MULTI_LABEL else {}
    if task == "tag":
        values["labels"] = types = tuple(label[2:] for label in labels[1::2])
        if labels != tag_names(types):
            raise FileError(path, "id2label should list O, and then B-TYPE and I-TYPE for each type")
    return HeadRecord.parse(values, f"{path}: {OUR_KEY}")


def _modules(names: Iterable[str], most: int = 6) -> list[str]:
    """A short list of the modules that these weights belong to."""
    ends = r"(?<=\.\d)\..*|(?<=\.\d\d)\..*|\.(weight|kernel|bias)$"
    modules = sorted({re.sub(ends, "", name) for name in names})
    return modules if len(modules) <= most else [*modules[:most], f"and {len(modules) - most} more"]
