"""Writes a model in Hugging Face layout."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from xlnet_ernie.checkpoints.checkpoint import Checkpoint
from xlnet_ernie.checkpoints.hugging_face.config import write_config
from xlnet_ernie.checkpoints.hugging_face.importing import LONGEST_WINDOW, MULTI_LABEL, REGRESSION
from xlnet_ernie.checkpoints.hugging_face.names import (
    HEADS,
    OUR_KEY,
    HeadMap,
    backbone_entries,
    full_name,
    tag_names,
)
from xlnet_ernie.checkpoints.hugging_face.tokenizer_files import write_hugging_face_tokenizer
from xlnet_ernie.checkpoints.source import CONVERTED_FILES, FOREIGN_CONFIG, check_conversion_folder
from xlnet_ernie.checkpoints.tensor_files import WEIGHT_FILES, Tensors, write_tensors
from xlnet_ernie.data.stored import write_json
from xlnet_ernie.errors import UserError
from xlnet_ernie.files import as_path, atomic_folder, held

log = logging.getLogger(__name__)

_CLASS_NAMES = {"xlnet": "XLNet", "ernie": "Ernie", "bert": "Bert"}


def write_hugging_face(
    checkpoint: Checkpoint,
    folder: str | Path,
    overwrite: bool = False,
    *,
    encoder_only: bool = False,
    language_model: bool = False,
) -> None:
    """Write a whole new folder that transformers' Auto classes load, and that gives task 0's outputs.

    With `language_model` it gives those of the language-model task instead.
    """
    folder = as_path(folder)
    check_conversion_folder(folder, overwrite)
    if language_model:
        checkpoint = _as_language_model(checkpoint)
    if encoder_only:
        checkpoint = replace(checkpoint, heads={}, fine_tuned=())
    checkpoint = _regressor_as_classifier(checkpoint)
    config, model_type = checkpoint.config, _model_type(checkpoint)
    known = [head for head in HEADS if _has_head(checkpoint, head)]
    heads = [head for head in known if _reads_task_0(checkpoint, head.task)]
    _check_main_head(checkpoint, heads)
    settings = _settings(checkpoint, model_type, heads)
    limit = config.max_positions if config.backbone == "ernie" else LONGEST_WINDOW
    with (
        held(folder),
        atomic_folder(folder, marker=FOREIGN_CONFIG, stale=CONVERTED_FILES, overwrite=overwrite) as staging,
    ):
        write_tensors(staging / WEIGHT_FILES[0], _tensors(checkpoint, model_type, heads))
        write_hugging_face_tokenizer(checkpoint.tokenizer, staging, config.backbone, limit)
        write_json(staging / FOREIGN_CONFIG, settings)
    log.info("Wrote %s as %s", folder, settings["architectures"][0])
    if left_out := [task for task in checkpoint.heads if task not in {head.task for head in heads}]:
        advice = ". Pass --language-model to write that head, under its own task id." * (known != heads)
        log.info("These pre-training heads were left out: %s%s", ", ".join(left_out), advice)


def _as_language_model(checkpoint: Checkpoint) -> Checkpoint:
    """transformers reads row 0 of the task table, so the language model's row changes places with it."""
    name = next(h.task for h in HEADS if h.backbone == checkpoint.config.backbone and not h.fine_tuned)
    task = next((task for task in checkpoint.tasks if task.name == name), None)
    if task is None or name not in checkpoint.heads:
        raise UserError(f"--language-model needs a model that has learnt {name}, and this one has not")
    backbone = dict(checkpoint.backbone)
    if task.task_id:
        table = backbone["task_embeddings"] = backbone["task_embeddings"].copy()
        table[[0, task.task_id]] = table[[task.task_id, 0]]
    heads, tasks = {name: checkpoint.heads[name]}, (task.replace(task_id=0),)
    return replace(checkpoint, backbone=backbone, heads=heads, tasks=tasks, fine_tuned=())


def _reads_task_0(checkpoint: Checkpoint, name: str) -> bool:
    """A head that was trained under another task embedding would give wrong logits there."""
    table = checkpoint.backbone.get("task_embeddings")
    ids = [task.task_id for task in checkpoint.tasks if task.name == name]
    return table is None or not ids or np.array_equal(table[ids[0]], table[0])


def _check_main_head(checkpoint: Checkpoint, heads: list[HeadMap]) -> None:
    if (tuning := next(iter(checkpoint.fine_tuned), None)) and not any(head.fine_tuned for head in heads):
        why = ": it scores an answer's end given its start, and theirs score the two apart"
        why *= tuning.task == "qa"
        raise UserError(
            f"transformers has no counterpart of this model's {tuning.task} head{why}. "
            "Pass --encoder-only to write the encoder without it, or use `export` to keep the whole model."
        )


def _regressor_as_classifier(checkpoint: Checkpoint) -> Checkpoint:
    """transformers regresses with a classifier of one output. It has no scale, so the head takes that in."""
    tuning = next(iter(checkpoint.fine_tuned), None)
    if tuning is None or tuning.task != "regress":
        return checkpoint
    heads = dict(checkpoint.heads)
    head, (mean, deviation) = heads.pop(tuning.name), tuning.options.get("scale") or (0, 1)
    heads["classify"] = {
        "out.kernel": head["out.kernel"] * deviation,
        "out.bias": head["out.bias"] * deviation + mean,
    }
    return replace(checkpoint, heads=heads, fine_tuned=(tuning.replace(labels=("score",)),))


def _model_type(checkpoint: Checkpoint) -> str:
    """More tools read BERT than ERNIE, so a model whose task table says nothing leaves as BERT."""
    if checkpoint.config.backbone == "xlnet":
        return "xlnet"
    table = checkpoint.backbone.get("task_embeddings")
    return "ernie" if table is not None and (len(table) > 1 or table.any()) else "bert"


def _labels(checkpoint: Checkpoint) -> tuple[str, ...]:
    """The names of the fine-tuned head's outputs. A head that scores options has none."""
    if (tuning := next(iter(checkpoint.fine_tuned), None)) is None:
        return ()
    return {"tag": tag_names(tuning.labels), "rank": ("score",)}.get(tuning.task, tuning.labels)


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
    if labels := _labels(checkpoint):
        settings["id2label"] = dict(enumerate(labels))
        settings["label2id"] = {label: index for index, label in enumerate(labels)}
    for tuning in checkpoint.fine_tuned[:1]:
        known = {"name", "pooling", "labels"}  # what their own keys say
        if tuning.task in ("classify", "regress"):
            known |= {"task", "options"}
            if len(labels) == 1 or tuning.options.get("multi_label"):
                settings["problem_type"] = REGRESSION if len(labels) == 1 else MULTI_LABEL
        settings[OUR_KEY] = tuning.model_dump(mode="json", exclude=known)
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
