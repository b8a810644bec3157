"""Keeping TensorFlow's own messages off standard error. Its errors still arrive, as exceptions."""

import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

LEVEL = "TF_CPP_MIN_LOG_LEVEL"
NOISY_IMPORTS = ("tensorflow", "tensorflow_text", "xlnet_ernie.runtime.litert.interpreter")


def hide_tensorflow_messages() -> None:
    """Takes effect for what is imported from now on."""
    os.environ.setdefault(LEVEL, "3")
    only_errors_from("tensorflow", "absl")
    if _QuietImports not in sys.meta_path:
        sys.meta_path.insert(0, _QuietImports)


def quiet_by_default() -> None:
    """A program that has chosen a level of its own is left alone."""
    if LEVEL not in os.environ:
        hide_tensorflow_messages()


def only_errors_from(*loggers: str) -> None:
    for name in loggers:
        logging.getLogger(name).addFilter(_is_error)


def _is_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR


class _QuietImports:
    """Some native code prints while it loads, before it has read any log level."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in NOISY_IMPORTS else None
        if spec is not None and spec.loader is not None:
            spec.loader.exec_module = _muted()(spec.loader.exec_module)  # type: ignore[method-assign]
        return spec


@contextmanager
def _muted() -> Iterator[None]:
    sys.stderr.flush()
    original, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 2)
    try:
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)
        os.close(nowhere)
