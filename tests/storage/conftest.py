import shutil

import fsspec
import pytest

from tests.pretraining.conftest import corpus_file
from xlnet_ernie import storage

__all__ = ["corpus_file"]


def another_process():
    """Start with no mirror, as a new process does."""
    storage._stores.clear()
    for folder in storage._staging().iterdir():
        shutil.rmtree(folder)


@pytest.fixture(autouse=True)
def bucket():
    """fsspec's store in memory, empty."""
    store = fsspec.filesystem("memory")
    yield store
    store.store.clear()
    store.pseudo_dirs[:] = [""]
    another_process()
