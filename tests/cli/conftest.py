import io
import logging
import os

import pytest

from xlnet_ernie.cli.main import main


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
        assert stopped.value.code == status, printed.err
        return printed.err if status else printed.out

    yield run
    log.setLevel(logging.NOTSET)
