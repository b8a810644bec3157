"""Settings of the whole process. A library must not choose them, so commands do, before TensorFlow loads."""

import logging
import os
import platform
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

NOISY_IMPORTS = ("tensorflow", "tensorflow_text", "xlnet_ernie.runtime.litert.interpreter")


def use_onednn() -> None:
    if platform.machine() == "x86_64":
        # TensorFlow leaves oneDNN off on some processors, where its layers are faster with it.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def share_gpus() -> None:
    """TensorFlow would take all the memory of every GPU. Only training gains by that."""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def hide_library_messages() -> None:
    """Takes effect for libraries imported from now on. Their errors still arrive, as exceptions."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    for name in ("tensorflow", "absl", "huggingface_hub", "matplotlib"):
        logging.getLogger(name).addFilter(lambda record: record.levelno >= logging.ERROR)
    if _QuietImports not in sys.meta_path:
        sys.meta_path.insert(0, _QuietImports)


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
