"""One stage of a job as a Beam pipeline: the same function on many items, with the results in a spool."""

import logging
import os
import shlex
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from xlnet_ernie.errors import UserError
from xlnet_ernie.spool import Spool

try:
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions
    from apache_beam.utils.shared import Shared
except ImportError:
    raise UserError("--beam needs Apache Beam. Install it with: pip install 'xlnet-ernie[beam]'") from None

log = logging.getLogger(__name__)

LOCAL_RUNNER = "FnApiRunner"  # Beam's own default would download a program
_LINES_SHOWN = 12


class Stage:
    """What each worker gets a copy of. `set_up` runs once in a process, and its threads share the result."""

    def set_up(self) -> None:
        pass

    def __call__(self, item: Any, spool: Spool) -> Any:
        """It may be called again for an item, so whatever it writes must have a name that the item fixes."""
        raise NotImplementedError


class Pipeline:
    def __init__(self, options: str) -> None:
        try:
            self._options = PipelineOptions(shlex.split(options))
            standard = self._options.view_as(StandardOptions)
            standard.runner = standard.runner or LOCAL_RUNNER
            beam.runners.create_runner(standard.runner)
        except (ValueError, ImportError) as error:
            raise UserError(f"--beam: {error}") from None

    def run(self, title: str, stage: Stage, items: Sequence[Any], spool: Spool) -> Iterator[Any]:
        """Waits for the whole stage, and then gives the items' results in order."""
        log.info("%s: %s parts on Beam", title, f"{len(items):,}")
        name = uuid.uuid4().hex[:8]
        spool.put(name, stage)  # It may be larger than a runner allows a pipeline to be.
        try:
            with beam.Pipeline(options=self._options) as pipeline:
                numbered = pipeline | beam.Create(list(enumerate(items)))  # which deals them out to workers
                numbered | title >> beam.ParDo(_Work(spool, name))
        except Exception as error:  # A runner wraps what a worker raised, in its own way.
            cause = "\n".join(str(error).strip().splitlines()[-_LINES_SHOWN:])
            raise UserError(f"the Beam pipeline failed:\n{cause}") from error
        return (spool.get(f"{name}-{number}") for number in range(len(items)))


class _Work(beam.DoFn):
    def __init__(self, spool: Spool, name: str) -> None:
        self._spool, self._name, self._shared = spool, name, Shared()

    def setup(self) -> None:
        self._stage = self._shared.acquire(self._load)

    def process(self, element: tuple[int, Any]) -> None:
        number, item = element
        self._spool.put(f"{self._name}-{number}", self._stage(item, self._spool))

    def _load(self) -> Stage:
        os.environ["KERAS_BACKEND"] = "tensorflow"
        stage: Stage = self._spool.get(self._name)
        stage.set_up()
        return stage
