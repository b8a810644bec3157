"""What MODEL and `--head` name: a folder, a hub model or an export. TensorFlow loads only on opening it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xlnet_ernie.checkpoints.source import FOREIGN_CONFIG, MARKER, check_place, check_source
from xlnet_ernie.errors import UserError, shown
from xlnet_ernie.exporting.versions import version_at
from xlnet_ernie.finetuning.catalog import BUILT_IN, head_type

if TYPE_CHECKING:
    from xlnet_ernie.checkpoints.checkpoint import Checkpoint, HeadRecord
    from xlnet_ernie.runtime.encoder import TextEncoder

FIRST = "serving_default"  # the first head answers to this name too


class Chosen:
    """A folder of versions means its newest. `tasks` are the classes of the user's own heads."""

    def __init__(self, model: str, head: str | None = None, tasks: Sequence[str] | None = None) -> None:
        self._model, self._head, self.tasks = model, head, tuple(tasks or ())
        self.source = place = check_place(model)
        self.version: Path | None = None  # of an export
        if isinstance(place, Path) and not any((place / x).is_file() for x in (MARKER, FOREIGN_CONFIG)):
            self.version = version_at(place)
        if self.version is None:
            check_source(model)
        self.name = shown(self.version or model)

    @property
    def address(self) -> str:
        """For another process, which must get the same version, and may work in another folder."""
        place = self.version or self.source
        return shown(place.absolute()) if isinstance(place, Path) else place

    def load(self, scored: bool = True, **settings: Any) -> "TextEncoder":
        """With the chosen head as its first. `settings` are `load_model`'s, and None where not given.

        An export that is not to be `scored` does without the class of a user's own head.
        """
        settings = {name: value for name, value in settings.items() if value is not None}
        if self.version is None:
            from xlnet_ernie.finetuning.model import load_model

            start: Any = self._model if self._head is None else self._checkpoint()
            return load_model(start, tasks=self.tasks, **settings)
        for name in settings:
            self.refuse_for_export("--" + name.replace("_", "-"))

        from xlnet_ernie.evaluating.exported import Export, TaskExport, Version

        version = Version(self.version)
        heads = self._first(version.heads) if scored or self._head is not None else version.heads
        known = {*BUILT_IN, *(head_type(task).task for task in self.tasks)}
        if heads and (scored or all(head.task in known for head in heads)):
            return TaskExport(version, heads, self.tasks)
        return Export(version, heads)

    def describe(self) -> tuple["HeadRecord | None", bool]:
        """Its head, and whether it is a sentence encoder, without building the model."""
        if self.version is None:
            checkpoint = self._checkpoint()
            return next(iter(checkpoint.fine_tuned), None), checkpoint.embedding is not None
        loaded = self.load()
        return next((head.record() for head in loaded.heads.values()), None), bool(loaded.embedder)

    def refuse_for_export(self, flag: str) -> None:
        if self.version:
            raise UserError(
                f"{self.name} is an export, which runs as it is served, so {flag} does not apply. "
                f"Give the model's folder, or export that again with {flag}."
            )

    def _checkpoint(self) -> "Checkpoint":
        from xlnet_ernie.checkpoints.checkpoint import WHOLE
        from xlnet_ernie.checkpoints.loading import load_checkpoint

        checkpoint = load_checkpoint(self._model, WHOLE)
        return replace(checkpoint, fine_tuned=self._first(checkpoint.fine_tuned))

    def _first(self, heads: tuple["HeadRecord", ...]) -> tuple["HeadRecord", ...]:
        """The chosen head alone, or none if the model has none."""
        if self._head in (None, FIRST):
            return heads[:1]
        if found := tuple(head for head in heads if head.name == self._head):
            return found
        known = f"Its heads are: {', '.join(head.name for head in heads)}." if heads else "It has no heads."
        raise UserError(f"{self.name} has no head named {self._head!r}. {known}")
