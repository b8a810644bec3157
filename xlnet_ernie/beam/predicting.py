"""`predict --beam`: workers answer a file's rows, and each writes its shards of the result."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xlnet_ernie import storage
from xlnet_ernie.beam.pipeline import Pipeline, Stage
from xlnet_ernie.corpus.survey import batches
from xlnet_ernie.data.rejects import Reject, warn_of
from xlnet_ernie.errors import FileError, UserError, shown
from xlnet_ernie.files import as_path, check_output_folder, write_atomically
from xlnet_ernie.report.answers import writer_for
from xlnet_ernie.spool import Spool

if TYPE_CHECKING:
    from xlnet_ernie.runtime.encoder import TextEncoder

ROWS_PER_SHARD = 5_000

Row = Mapping[str, Any]


class Shards:
    """The files PREFIX-00000-of-00012.jsonl and so on, and last PREFIX-summary.json."""

    def __init__(self, prefix: str, options: str, as_csv: bool) -> None:
        self._pipeline, self._as_csv = Pipeline(options), as_csv
        if prefix.endswith("/") or not prefix:
            raise UserError(f"--out takes the beginning of the files' names, such as {prefix}answers")
        self._summary = as_path(f"{prefix}-summary.json").absolute()
        self._prefix = shown(self._summary).removesuffix("-summary.json")
        folder, name = self._summary.parent, Path(self._prefix).name
        check_output_folder(folder / f"{storage.PARTIAL}new")
        storage.check_writable(folder)
        if taken := [x for x in storage.names(folder) if _is_result(x, name)]:
            raise FileError(
                folder / min(taken), "is an earlier result. Delete those, or choose another --out."
            )

    def write(
        self,
        load: Callable[[], "TextEncoder"],
        signature: str,
        file: Path,
        rows: Iterable[Row],
        total: int,
        rejects: list[Reject],
    ) -> dict[str, Any]:
        """`load` travels to the workers. `rejects` are the records that could not be read as rows."""
        count, ending = -(-total // ROWS_PER_SHARD), "csv" if self._as_csv else "jsonl"
        names = [f"{self._prefix}-{number:05d}-of-{count:05d}.{ending}" for number in range(count)]
        with Spool(shown(self._summary.parent)) as spool:
            for number, some in enumerate(batches(rows, lambda _: 1, ROWS_PER_SHARD)):
                spool.put(f"rows-{number}", some)
            stage = Answer(load, signature, self._as_csv, shown(file.absolute()))
            items = [(f"rows-{number}", name) for number, name in enumerate(names)]
            results = list(self._pipeline.run("Predicting", stage, items, spool))
        refused = [each for _, own in results for each in own]
        summary = {
            "rows": total - len(refused),
            "truncated": sum(cut for cut, _ in results),
            "shards": [Path(name).name for name in names],
            "set_aside": rejects + refused,
        }
        self._summary.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self._summary, json.dumps(summary, indent=1, ensure_ascii=False) + "\n")
        warn_of(rejects + refused, self._summary)
        print(shown(self._summary))
        return summary


@dataclass
class Answer(Stage):
    load: Callable[[], "TextEncoder"]
    signature: str
    as_csv: bool
    file: str

    def set_up(self) -> None:
        self._model = self.load()

    def __call__(self, item: tuple[str, str], spool: Spool) -> tuple[int, list[Reject]]:
        """How many texts were cut, and the rows that the model refused."""
        from xlnet_ernie.client.rows import plain_rows
        from xlnet_ernie.finetuning.served import ROWS_PER_CALL

        writer, texts, cut = writer_for(self._model, self.signature, self.as_csv), [], 0
        refused: list[Reject] = []
        for some in batches(spool.get(item[0]), lambda _: 1, ROWS_PER_CALL):
            for rows, outputs in self._answers(some, refused):
                texts.append(writer.text(rows, plain_rows(outputs, rows)))
                cut += int(sum(outputs.get("truncated", ())))
        (shard := as_path(item[1])).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(shard, "".join(texts))
        storage.forget(shard)
        return cut, refused

    def _answers(self, rows: list[Row], refused: list[Reject]) -> Iterable[tuple[list[Row], dict[str, Any]]]:
        """If the model refuses some rows together, each is asked alone."""
        names = self._model.signature_named(self.signature).inputs
        try:
            return [
                (rows, self._model.answer(self.signature, **{x: [row[x] for row in rows] for x in names}))
            ]
        except UserError as error:
            if len(rows) > 1:
                return [answer for row in rows for answer in self._answers([row], refused)]
            refused.append({"file": self.file, "line": rows[0].get("line"), "reason": str(error)})
            return []


def _is_result(name: str, prefix: str) -> bool:
    return bool(re.fullmatch(re.escape(prefix) + r"-(summary\.json|\d+-of-\d+\.(csv|jsonl))", name))
