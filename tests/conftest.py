import io
import logging
import os
import warnings
from collections import defaultdict
from pathlib import Path

import pytest

from xlnet_ernie.cli.main import main

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")


@pytest.fixture(scope="session", autouse=True)
def _layer_numbers_of_one_width():
    """TensorFlow adds up gradients in the order of their names, and `linear_100` sorts before `linear_99`.

    Two like models would then differ in the last bit, or not, depending on the tests that ran before.
    """
    from keras.src.backend.common import global_state

    global_state.set_global_attribute("object_name_uids", defaultdict(lambda: 1_000_000))


@pytest.fixture(scope="session")
def shared_data():
    folder = os.environ.get("XLNET_ERNIE_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set XLNET_ERNIE_DATA to the folder of public data sets")
    return Path(folder).resolve()


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs a command in this process, which saves importing TensorFlow again."""
    log = logging.getLogger("xlnet_ernie")
    for name in ("handlers", "propagate"):
        monkeypatch.setattr(log, name, getattr(log, name))
    monkeypatch.setattr("os.environ", os.environ.copy())

    def run(*arguments, stdin="", status=0):
        monkeypatch.setattr("sys.argv", ["xlnet-ernie", *map(str, arguments)])
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        run.stderr = printed.err
        assert stopped.value.code == status, printed.err
        return printed.err if status else printed.out

    yield run
    log.setLevel(logging.NOTSET)


@pytest.fixture
def eagerly(monkeypatch):
    """Task models train without a graph. For a few steps, that is quicker than tracing one."""
    from xlnet_ernie.finetuning.model import TaskModel

    with_graph = TaskModel.compile
    monkeypatch.setattr(TaskModel, "compile", lambda *x, **k: with_graph(*x, **k, run_eagerly=True))


@pytest.fixture
def untraced():
    """No `tf.function` is traced. For a test that is not about graphs, that takes a fraction of the time."""
    import tensorflow as tf

    tf.config.run_functions_eagerly(True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Even though the `tf.config.experimental_run_functions_eagerly`")
        yield
    tf.config.run_functions_eagerly(False)
