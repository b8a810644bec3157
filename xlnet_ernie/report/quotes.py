"""The text of a run's worst errors. The model folder has only their rows' numbers."""

from pathlib import Path

from xlnet_ernie.checkpoints.record import FineTuningRecord, Quote
from xlnet_ernie.data.columns import Columns
from xlnet_ernie.errors import FileError

CHARACTERS_QUOTED = 600


def quote_errors(folder: Path, run: FineTuningRecord, data: Path) -> list[Quote]:
    """Read those rows from `data`, the file that was scored, and ask the model about them again."""
    if run.scored is None:
        raise FileError(folder, "has no row numbers of errors, so --data does not apply")

    from xlnet_ernie.finetuning.catalog import task_model

    model = task_model(run.task).from_pretrained(folder)
    rows = model.read(data, Columns(**run.scored.columns), run.scored.limit)
    if model.checksum_of(rows) != run.scored.checksum:
        raise FileError(data, f"does not hold the rows that were scored, which came from {run.scored.name}")
    wanted = {number for numbers in run.worst_rows for number in numbers}
    mistakes = model.review([row for row in rows if row["row"] in wanted]).mistakes if wanted else []
    return [
        Quote(
            row=each.rows[0],
            text=_cut(each.text),
            expected=_cut(each.expected),
            predicted=_cut(each.predicted),
        )
        for each in mistakes
    ]


def _cut(text: str) -> str:
    text = text.encode(errors="replace").decode()  # a lone surrogate could not be written
    return text if len(text) <= CHARACTERS_QUOTED else text[:CHARACTERS_QUOTED] + "…"
