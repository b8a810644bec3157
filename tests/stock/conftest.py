import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest

from tests.stock.cases import MODELS, run_cases

PROCESSES = 2  # tracing and optimising a graph use one core


@pytest.fixture(scope="session")
def stock_side():
    """The command that runs stock_side.py, isolated from this package."""
    if "STOCK_PYTHON" not in os.environ:
        pytest.fail("run these tests with `make stock`, which sets STOCK_PYTHON")
    return [Path(os.environ["STOCK_PYTHON"]).absolute(), "-I", Path(__file__).with_name("stock_side.py")]


@pytest.fixture(scope="session")
def cases(stock_side, tmp_path_factory):
    with ProcessPoolExecutor(PROCESSES, get_context("spawn")) as pool:
        shares = [
            pool.submit(
                run_cases, list(MODELS)[first::PROCESSES], tmp_path_factory.mktemp("cases"), stock_side
            )
            for first in range(PROCESSES)
        ]
    return {name: case for share in shares for name, case in share.result().items()}
