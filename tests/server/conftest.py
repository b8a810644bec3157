import shutil

import pytest
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from tests.server.toys import connect, save_toy
from xlnet_ernie.server import Server


@pytest.fixture(scope="session")
def toys(tmp_path_factory):
    """Versions 1 and 2 of the model `toy`, with weights 0.1 and 2."""
    folder = tmp_path_factory.mktemp("models") / "toy"
    save_toy(folder / "1", 0.1)
    save_toy(folder / "2", 2.0)
    return folder


@pytest.fixture
def folder(toys, tmp_path):
    """A model folder to change, holding version 1."""
    shutil.copytree(toys / "1", tmp_path / "toy" / "1")
    return tmp_path / "toy"


@pytest.fixture(scope="module")
def server(toys):
    with Server(toys, rest_port=0) as running:
        yield running


@pytest.fixture(scope="module")
def channel(server):
    with connect(server.port) as opened:
        yield opened


@pytest.fixture
def stub(channel):
    return PredictionServiceStub(channel)
