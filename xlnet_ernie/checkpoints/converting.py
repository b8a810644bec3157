"""Writes a model in Hugging Face layout."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from xlnet_ernie.checkpoints.checkpoint import Checkpoint
from xlnet_ernie.checkpoints.foreign_config import write_config
from xlnet_ernie.checkpoints.importing import LONGEST_WINDOW, MULTI_LABEL, OUR_KEY, REGRESSION
from xlnet_ernie.checkpoints.names import HEADS, HeadMap, backbone_entries, full_name
from xlnet_ernie.checkpoints.source import CONVERTED_FILES, FOREIGN_CONFIG, check_conversion_folder
from xlnet_ernie.checkpoints.tensor_files import WEIGHT_FILES, Tensors, write_tensors
from xlnet_ernie.data.stored import write_json
from xlnet_ernie.files import as_path, atomic_folder
from xlnet_ernie.text.hugging_face import write_hugging_face_tokenizer

log = logging.getLogger(__name__)

_CLASS_NAMES = {"xlnet": "XLNet", "ernie": "Ernie", "bert": "Bert"}


def write_hugging_face(checkpoint: Checkpoint, folder: str | Path, overwrite: bool = False) -> None:
    """Write a whole new folder that transformers' Auto classes load, and that gives task 0's outputs."""
    folder = as_path(folder)
    check_conversion_folder(folder, overwrite)
    checkpoint = _regressor_as_classifier(checkpoint)
    config, model_type = checkpoint.config, _model_type(checkpoint)
    heads = [head for head in HEADS if _has_head(checkpoint, head)]
    settings = _settings(checkpoint, model_type, heads)
    limit = config.max_positions if config.backbone == "ernie" else LONGEST_WINDOW
    with atomic_folder(folder, marker=FOREIGN_CONFIG, stale=CONVERTED_FILES) as staging:
        write_tensors(staging / WEIGHT_FILES[0], _tensors(checkpoint, model_type, heads))
        write_hugging_face_tokenizer(checkpoint.tokenizer, staging, config.backbone, limit)
        write_json(staging / FOREIGN_CONFIG, settings)
    log.info("Wrote %s as %s", folder, settings["architectures"][0])
    _report_losses(checkpoint, heads)


def _regressor_as_classifier(checkpoint: Checkpoint) -> Checkpoint:
    """transformers regresses with a classifier of one output. It has no scale, so the head takes that in."""
    tuning = checkpoint.fine_tuning
    if tuning is None or tuning.task != "regress":
        return checkpoint
    heads = dict(checkpoint.heads)
    head, (mean, deviation) = heads.pop(tuning.task), tuning.options.get("scale") or (0, 1)
    heads["classify"] = {
        "out.kernel": head["out.kernel"] * deviation,
        "out.bias": head["out.bias"] * deviation + mean,
    }
    return replace(checkpoint, heads=heads, fine_tuning=tuning.replace(labels=("score",)))


def _model_type(checkpoint: Checkpoint) -> str:
    """More tools read BERT than ERNIE, so a model whose task table says nothing leaves as BERT."""
    if checkpoint.config.backbone == "xlnet":
        return "xlnet"
    table = checkpoint.backbone.get("task_embeddings")
    return "ernie" if table is not None and (len(table) > 1 or table.any()) else "bert"


def _labels(checkpoint: Checkpoint) -> tuple[str, ...]:
    return checkpoint.fine_tuning.labels if checkpoint.fine_tuning else ()


def _has_head(checkpoint: Checkpoint, head: HeadMap) -> bool:
    if head.backbone != checkpoint.config.backbone:
        return False
    shapes = {name: weight.shape for name, weight in checkpoint.heads.get(head.task, {}).items()}
    entries = head.entries(checkpoint.config, len(_labels(checkpoint)))
    return shapes == {entry.ours: entry.shape for entry in entries}


def _settings(checkpoint: Checkpoint, model_type: str, heads: list[HeadMap]) -> dict[str, Any]:
    settings = write_config(checkpoint.config, model_type)
    settings["architectures"] = [_CLASS_NAMES[model_type] + (heads[0].architecture if heads else "Model")]
    settings["pad_token_id"] = checkpoint.tokenizer.special.pad
    if checkpoint.fine_tuning and any(head.fine_tuned for head in heads):
        labels = checkpoint.fine_tuning.labels
        settings["id2label"] = dict(enumerate(labels))
        settings["label2id"] = {label: index for index, label in enumerate(labels)}
        if len(labels) == 1 or checkpoint.fine_tuning.options.get("multi_label"):
            settings["problem_type"] = REGRESSION if len(labels) == 1 else MULTI_LABEL
        settings[OUR_KEY] = checkpoint.fine_tuning.model_dump(
            mode="json", exclude={"task", "labels", "options"}
        )
    return settings


def _tensors(checkpoint: Checkpoint, model_type: str, heads: list[HeadMap]) -> Tensors:
    weights = dict(checkpoint.backbone)
    if model_type != "ernie":
        _fold_task(weights)
    tensors = {
        full_name(entry, model_type): entry.to_theirs(weights[entry.ours])
        for entry in backbone_entries(checkpoint.config)
        if entry.ours in weights
    }
    for head in heads:
        for entry in head.entries(checkpoint.config, len(_labels(checkpoint))):
            tensors[entry.theirs] = entry.to_theirs(checkpoint.heads[head.task][entry.ours])
    return tensors


def _fold_task(weights: Tensors) -> None:
    """Replace the task table by adding its row 0 to every embedding that a stream can start from.

    The output layer shares the word table, so a position's logits all move by one amount, which the
    softmax ignores.
    """
    table = weights.pop("task_embeddings", None)
    if table is not None and table[0].any():
        for name in weights.keys() & {"word_embeddings", "query_embeddings"}:
            weights[name] = weights[name] + table[0]


def _report_losses(checkpoint: Checkpoint, heads: list[HeadMap]) -> None:
    written = {head.task for head in heads}
    if left_out := [task for task in checkpoint.heads if task not in written]:
        is_main = checkpoint.fine_tuning is not None and checkpoint.fine_tuning.task in left_out
        level = logging.WARNING if is_main else logging.INFO
        log.log(level, "These heads cannot be converted and were left out: %s", ", ".join(left_out))
    table = checkpoint.backbone.get("task_embeddings")
    for task in checkpoint.tasks:
        if table is not None and task.name in written and not np.array_equal(table[task.task_id], table[0]):
            log.warning("%s was trained under task id %d, and transformers uses 0", task.name, task.task_id)
