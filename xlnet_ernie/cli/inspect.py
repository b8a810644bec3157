"""`xlnet-ernie inspect`: how a file will be read."""

import json
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from xlnet_ernie.cli.columns import reads_table
from xlnet_ernie.cli.inspect_corpus import inspect_corpus
from xlnet_ernie.cli.options import Json, expanded
from xlnet_ernie.errors import UserError, suggest

if TYPE_CHECKING:
    from xlnet_ernie.data.columns import Columns
    from xlnet_ernie.finetuning.head import Head

log = logging.getLogger(__name__)

EXAMPLES_SHOWN = 5
LABELS_SHOWN = 30


@reads_table()
def inspect(
    file: Annotated[
        Path,
        typer.Argument(
            callback=expanded,
            help="Data as `finetune` takes it, or a corpus. Or a model folder or an export.",
        ),
    ],
    task: Annotated[
        str | None,
        typer.Option(
            help="classify, regress, tag, qa, choice, rank, embed, a pre-training task, or FILE.py:CLASS."
        ),
    ] = None,
    start_from: Annotated[
        str | None, typer.Option("--from", metavar="MODEL", help="The model whose tokenizer reads the text.")
    ] = None,
    max_length: Annotated[int | None, typer.Option(min=5, metavar="N", help="As in `finetune`.")] = None,
    max_windows: Annotated[int | None, typer.Option(min=1, metavar="N", help="Likewise.")] = None,
    recipe: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For a pre-training task: as in `pretrain`.")
    ] = None,
    lexicon: Annotated[Path | None, typer.Option(metavar="FILE", help="Likewise.")] = None,
    length: Annotated[int | None, typer.Option(metavar="N", help="Likewise.")] = None,
    as_json: Json = False,
    *,
    columns: "Columns",
) -> None:
    """Show how a file will be read, what pre-training learns from, or a model's heads and lineage."""
    if task is None:
        from xlnet_ernie.cli.inspect_model import inspect_model
        from xlnet_ernie.data.columns import AUTO

        if columns != AUTO or any((start_from, max_length, max_windows, recipe, lexicon, length)):
            raise UserError("these options are for data, which needs its task, such as --task classify")
        inspect_model(file, as_json)
        return

    from xlnet_ernie.cli.inspect_lengths import token_lines, token_report
    from xlnet_ernie.data.columns import NoLabelsError
    from xlnet_ernie.data.readers import READERS
    from xlnet_ernie.finetuning.catalog import head_type

    settings: dict[str, Any] = {
        "recipe": recipe,
        "start_from": start_from,
        "lexicon": lexicon,
        "length": length,
    }
    if _is_pretraining(task):
        if max_length or max_windows:
            raise UserError(
                "--max-length and --max-windows are for fine-tuning. Pre-training takes --length."
            )
        inspect_corpus(file, task, columns, EXAMPLES_SHOWN, as_json, **settings)
        return
    if any(value is not None for value in (recipe, lexicon, length)):
        raise UserError("--recipe, --lexicon and --length are only for pre-training tasks")
    if task not in READERS:
        head = head_type(task)
        if head.reads is None:
            if start_from or max_length or max_windows:
                raise UserError("lengths are not shown for a task with a reader of its own")
            _print_own(head, file, columns, as_json)
            return
        task = head.reads
    read = READERS[task]
    try:
        found = read(file, columns)
        counts = Counter(name for row in found.rows for name in _labels_of(task, row))
        unlabelled = {}
    except NoLabelsError as error:
        try:
            found = read(file, columns, labelled=False)
        except UserError:
            raise error from None
        counts, unlabelled = Counter(), {"label": None}
        log.warning("%s As it is, it serves for `predict`, or as unlabelled text.", error)
    notes = found.notes | _totals(task, found.rows, labelled=not unlabelled)
    summary = {
        "rows": len(found.rows),
        "labels": {} if task == "regress" and len(counts) > LABELS_SHOWN else dict(sorted(counts.items())),
        "examples": [_shown(task, row) | unlabelled for row in found.rows[:EXAMPLES_SHOWN]],
        "format": found.table.format,
        "columns": found.columns,
        "left_out": found.table.left_out,
    }
    left_out = {"left_out": found.left_out} if found.left_out else {}
    tokens = token_report(task, found.rows, start_from, max_length, max_windows) if found.rows else None
    if as_json:
        print(json.dumps(summary | notes | {"tokens": tokens}, ensure_ascii=False))
    else:
        print(_as_text(summary, left_out | notes, token_lines(tokens, len(found.rows)) if tokens else ()))


def _is_pretraining(task: str) -> bool:
    """A built-in fine-tuning task is told without TensorFlow."""
    from xlnet_ernie.finetuning.catalog import NAMES as FINE_TUNING

    if task in FINE_TUNING:
        return False

    from xlnet_ernie.plugins import import_class
    from xlnet_ernie.pretraining.tasks.catalog import BUILT_IN
    from xlnet_ernie.pretraining.tasks.task import Task

    if ":" in task:
        return issubclass(import_class(task, object, "Head, SentenceTask or TokenTask"), Task)
    if task not in BUILT_IN:
        raise UserError(f"There is no task {task!r}. {suggest(task, [*FINE_TUNING, *BUILT_IN])}")
    return True


def _print_own(head: "type[Head]", file: Path, columns: "Columns", as_json: bool) -> None:
    """What a task's own reader makes of the file."""
    rows = head.read_training(file, columns, None)
    counts = Counter(str(label) for row in rows for label in head.labels_of(row))
    summary = {
        "rows": len(rows),
        "labels": dict(sorted(counts.items())),
        "examples": [{"line": number, **row} for number, row in enumerate(rows[:EXAMPLES_SHOWN], 1)],
        "format": head.task,
        "columns": {},
    }
    print(json.dumps(summary, ensure_ascii=False, default=str) if as_json else _as_text(summary, {}))


def _labels_of(task: str, row: Any) -> list[str]:
    """What a row adds to the counts."""
    if task == "tag":
        return [entity.label for entity in row.entities]
    if task == "qa":
        return ["answerable" if row.answers else "unanswerable"]
    if isinstance(row.label, tuple):
        return list(row.label)
    return [row.label if isinstance(row.label, str) else f"{row.label:.12g}"]


def _shown(task: str, row: Any) -> dict[str, Any]:
    """A row's fields, with a "text" and a "label" whatever the task."""
    if task == "tag":
        return asdict(row) | {"label": [[row.text[e.start : e.end], e.label] for e in row.entities]}
    if task == "qa":
        return asdict(row) | {"text": row.question, "label": row.answers[0].text if row.answers else ""}
    return asdict(row)


def _totals(task: str, rows: list[Any], labelled: bool) -> dict[str, float]:
    if task == "regress" and labelled:
        scores = [row.label for row in rows]
        return {"lowest": min(scores), "mean": round(sum(scores) / len(scores), 6), "highest": max(scores)}
    if task in ("rank", "embed") and labelled:
        queries, answered = {row.text for row in rows}, {row.text for row in rows if row.label > 0}
        return {"queries": len(queries), "queries_without_positive": len(queries - answered)}
    return {}


def _as_text(summary: dict[str, Any], notes: dict[str, Any], lengths: Sequence[str] = ()) -> str:
    """Cells are shown with `repr`, so that control characters in them cannot reach the terminal."""
    facts = {"format": summary["format"], "rows": f"{summary['rows']:,}", **summary["columns"], **notes}
    width = max(9, *map(len, facts)) + 2
    lines = [f"{name.replace('_', ' ').capitalize():<{width}}{value}" for name, value in facts.items()]
    if labels := Counter(summary["labels"]):
        lines += ["", f"Labels ({len(labels):,})"]
        total = labels.total()
        lines += [f"{n:>9,} {n / total:>6.1%}  {name!r}" for name, n in labels.most_common(LABELS_SHOWN)]
    if len(labels) > LABELS_SHOWN:
        lines.append(f"  and {len(labels) - LABELS_SHOWN:,} more")
    lines += ["", *lengths] if lengths else []
    lines += ["", "First rows"]
    for example in summary["examples"]:
        cells = (example.get(role) for role in ("label", "text", "text_pair", "context", "choices"))
        lines.append(
            f"{example['line']:>9}  " + "  ".join(_brief(cell) for cell in cells if cell is not None)
        )
    return "\n".join(lines)


def _brief(cell: Any) -> str:
    from xlnet_ernie.data.tables.table import shorten

    return repr(shorten(cell, 70)) if isinstance(cell, str) else shorten(repr(cell), 100)
