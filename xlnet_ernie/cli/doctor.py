"""The `doctor` command."""

import os
import platform
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Literal

import typer

from xlnet_ernie import __version__
from xlnet_ernie.cli.devices import Precision, Tpu
from xlnet_ernie.errors import UserError, memory_advice

LIBRARIES = ("tensorflow-text", "keras", "ai-edge-litert", "numpy", "grpcio")
# Those that decide the speed of products, as Linux names them on x86 and on Arm.
INSTRUCTIONS = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_int8", "amx_bf16")
INSTRUCTIONS_OF_ARM = ("asimddp", "i8mm", "bf16", "sve")


def doctor(
    size: Annotated[
        Literal["tiny", "small", "base"], typer.Option(help="Of the XLNet that it trains.")
    ] = "tiny",
    precision: Precision = None,
    tpu: Tpu = None,
) -> None:
    """Show versions and devices, and check that they train, resume, export and serve."""
    from xlnet_ernie.training.cluster import find_cluster

    if find_cluster():
        raise UserError("doctor checks one machine: unset TF_CONFIG, and run it on each")

    import tensorflow as tf

    from xlnet_ernie.demo.checkup import checks
    from xlnet_ernie.training.strategy import gpu_names

    libraries = ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    _show("xlnet-ernie", f"{__version__}, on Python {platform.python_version()} and {platform.platform()}")
    _show("libraries", f"tensorflow {tf.__version__}, {libraries}")
    _show("CPU", ", ".join([f"{os.cpu_count()} cores", *_instructions()]))
    _show("GPUs", ", ".join(gpu_names()) or "none that TensorFlow can use")
    failed = False
    with tempfile.TemporaryDirectory(prefix="xlnet-ernie-doctor-") as scratch, memory_advice("Lower --size"):
        for check in checks(Path(scratch), size, precision or "float32", tpu):
            _show(check.name, f"{'ok' if check.passed else 'FAILED'}: {check.found}")
            failed |= not check.passed
    raise typer.Exit(int(failed))


def _instructions() -> list[str]:
    words = file.read_text().split() if (file := Path("/proc/cpuinfo")).exists() else []
    return [name for name in (*INSTRUCTIONS, *INSTRUCTIONS_OF_ARM) if name in words]


def _show(name: str, text: str) -> None:
    print(f"{name:<15}{text}", flush=True)
