"""Settings of the whole process. A library must not choose them, so commands do, before TensorFlow loads."""

import os
import platform

from xlnet_ernie.quiet import LEVEL, hide_tensorflow_messages, only_errors_from


def use_onednn() -> None:
    if platform.machine() == "x86_64":
        # TensorFlow leaves oneDNN off on some processors, where its layers are faster with it.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def share_gpus() -> None:
    """TensorFlow would take all the memory of every GPU. Only training gains by that."""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def hide_library_messages() -> None:
    """Takes effect for libraries imported from now on. Their errors still arrive, as exceptions."""
    hide_tensorflow_messages()
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    only_errors_from("huggingface_hub", "matplotlib")


def show_library_messages() -> None:
    os.environ.setdefault(LEVEL, "0")
