"""Settings of the whole process that speed up training. A library must not choose them, so commands do."""

import os
import platform


def tune_for_training() -> None:
    """Call it before TensorFlow is imported."""
    if platform.machine() == "x86_64":
        # TensorFlow leaves oneDNN off on some processors, where a training step is much faster with it.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
