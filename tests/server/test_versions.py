import gc
import shutil
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusRequest, ModelVersionStatus
from tensorflow_serving.apis.model_service_pb2_grpc import ModelServiceStub
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from tests.server.toys import connect, held_model, request, wait_until, write_warmup
from xlnet_ernie.errors import UserError
from xlnet_ernie.server import Options, Server
from xlnet_ernie.server.config_files import ModelConfig
from xlnet_ernie.server.metrics import Metrics
from xlnet_ernie.server.model import Model
from xlnet_ernie.server.versions import Loader, Versions

WEIGHTS = "variables/variables.data-00000-of-00001"


def loaded(folder, options=None, **policy):
    versions = Versions(ModelConfig("toy", folder, **policy), Loader(options or Options(), Metrics()))
    versions.load_now()
    return versions


def settle(versions):
    versions.refresh()
    versions.refresh()
    return versions.current.version


def cut_short(path):
    path.write_bytes(path.read_bytes()[:10])


def blank(path):
    path.write_bytes(bytes(path.stat().st_size))


DAMAGE = {
    "no graph": lambda version: (version / "saved_model.pb").unlink(),
    "short graph": lambda version: cut_short(version / "saved_model.pb"),
    "no index": lambda version: (version / "variables/variables.index").unlink(),
    "short weights": lambda version: cut_short(version / WEIGHTS),
    "no variables": lambda version: shutil.rmtree(version / "variables"),
    "unwritten weights": lambda version: blank(version / WEIGHTS),
    "short warm-up": lambda version: cut_short(write_warmup(version, [request(text=["a"])])),
    "failing warm-up": lambda version: write_warmup(version, [request("parse", text=["a"])]),
    "long warm-up": lambda version: write_warmup(version, [request(text=["a"])] * 1001),
}


def test_versions_are_numbers_and_other_names_are_skipped(folder):
    for name in ("9", "00010", ".partial-11", "12.tmp"):
        shutil.copytree(folder / "1", folder / name)
    (folder / "13").touch()
    assert loaded(folder).current.version == 10


@pytest.mark.parametrize("repeats", [0, 1, 2])
def test_the_warm_up_file_is_replayed_before_serving(folder, repeats):
    write_warmup(folder / "1", [request("count", ids=[[1]])] * 3)
    model = loaded(folder, Options(warmup_repeats=repeats)).current
    assert model.run("count", {"ids": np.ones((1, 1), np.int32)})["calls"] == 3 * repeats + 1


def test_the_latest_two_are_the_highest_two_that_work_and_one_leaves_only_for_its_successor(folder, toys):
    shutil.copytree(toys / "2", folder / "2")
    cut_short(shutil.copytree(toys / "2", folder / "3") / WEIGHTS)
    versions = loaded(folder, latest=2)
    assert sorted(versions.loaded) == [1, 2]
    shutil.copytree(toys / "2", folder / "4")
    versions.refresh()
    assert sorted(versions.loaded) == [1, 2]
    versions.refresh()
    assert sorted(versions.loaded) == [2, 4]


@pytest.mark.parametrize(("specific", "served"), [(None, [0, 1, 2]), (frozenset({0, 1}), [0, 1])])
def test_all_or_specific_versions_come_and_go_with_their_folders(folder, toys, specific, served):
    versions = loaded(folder, latest=None, specific=specific)
    for name in "02":
        shutil.copytree(toys / "2", folder / name)
    settle(versions)
    assert sorted(versions.loaded) == served
    shutil.rmtree(folder / "1")
    settle(versions)
    assert sorted(versions.loaded) == [number for number in served if number != 1]


def test_damaged_versions_are_refused_until_repaired(folder, toys):
    versions = loaded(folder)
    for number, (name, damage) in enumerate(DAMAGE.items(), 2):
        damage(shutil.copytree(toys / "2", folder / str(number)))
        assert settle(versions) == 1, name
        status = versions.statuses[number]
        assert (status.state, status.code != grpc.StatusCode.OK) == ("END", True), name
    shutil.copy(toys / "2" / WEIGHTS, folder / "5" / WEIGHTS)
    assert settle(versions) == 5


def test_a_version_is_left_alone_while_its_files_change(folder, toys):
    versions = loaded(folder)
    growing = shutil.copytree(toys / "2", folder / "2") / "notes"
    for size in range(3):
        growing.write_text("a" * size)
        versions.refresh()
        assert list(versions.statuses) == [1]
    versions.refresh()
    assert versions.current.version == 2


def test_a_start_falls_back_to_a_version_that_works(folder, toys):
    cut_short(shutil.copytree(toys / "2", folder / "2") / WEIGHTS)
    assert loaded(folder).current.version == 1
    shutil.rmtree(folder / "1")
    with pytest.raises(UserError, match=r"no version can be served .version 2: [^\n]+$"):
        loaded(folder)


def test_removing_a_version_rolls_back_and_frees_it(folder, toys):
    versions = loaded(folder)
    shutil.copytree(toys / "2", folder / "2")
    assert settle(versions) == 2
    graph = weakref.ref(versions.current._graph.session.graph)
    shutil.rmtree(folder / "2")
    assert settle(versions) == 1
    gc.collect()
    assert graph() is None


def test_a_version_written_again_under_its_number_is_reloaded(folder, toys):
    versions = loaded(folder)
    shutil.rmtree(folder)
    assert settle(versions) == 1
    shutil.copytree(toys / "2", folder / "1")
    assert settle(versions) == 1
    assert versions.current.run("serving_default", {"text": np.array([b"a"], object)})["score"] == 2


def test_a_swap_under_load_fails_and_crosses_no_request(folder, toys):
    seen, done = set(), threading.Event()

    def keep_asking(stub, length):
        while not done.wait(0.005):
            reply = stub.Predict(request(text=["a" * length]))
            version = reply.model_spec.version.value
            assert reply.outputs["score"].float_val[0] == pytest.approx(length * {1: 0.1, 2: 2}[version])
            seen.add((version, length))

    server = Server(folder, poll_seconds=0.02)
    with server, connect(server.port) as channel, ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(keep_asking, PredictionServiceStub(channel), n) for n in range(1, 5)]
        try:
            wait_until(lambda: len(seen) == 4 or any(caller.done() for caller in callers))
            shutil.copytree(toys / "2", folder / "2")
            wait_until(lambda: len(seen) == 8 or any(caller.done() for caller in callers))
        finally:
            done.set()
        for caller in callers:
            caller.result()


def test_a_swapped_version_finishes_its_requests_and_is_then_freed_unasked(folder, toys, monkeypatch):
    graphs, init = [], Model.__init__

    def recorded(self, *arguments):
        init(self, *arguments)
        graphs.append(weakref.ref(self._graph.session.graph))

    monkeypatch.setattr(Model, "__init__", recorded)
    with Server(folder, poll_seconds=0.05) as server, connect(server.port) as channel:

        def states():
            reply = ModelServiceStub(channel).GetModelStatus(
                GetModelStatusRequest(model_spec={"name": "toy"})
            )
            return [ModelVersionStatus.State.Name(each.state) for each in reply.model_version_status]

        predict = PredictionServiceStub(channel).Predict
        gc.disable()  # A quiet server may not collect by itself for hours.
        try:
            with held_model(monkeypatch) as (arrived, _):
                good, bad = predict.future(request(text=["a"])), predict.future(request("parse", text=["a"]))
                wait_until(lambda: len(arrived) == 2)
                shutil.copytree(toys / "2", folder / "2")
                wait_until(lambda: states() == ["AVAILABLE", "UNLOADING"])
            assert (good.result().model_spec.version.value, bad.code().name) == (1, "INVALID_ARGUMENT")
            wait_until(lambda: graphs[0]() is None)
        finally:
            gc.enable()
        assert (states(), graphs[1]() is None) == (["AVAILABLE", "END"], False)


def test_health_follows_the_model(folder):
    with Server(folder, poll_seconds=0.02) as server, connect(server.port) as channel:
        watch = HealthStub(channel).Watch(HealthCheckRequest(), timeout=120)
        assert next(watch).status == HealthCheckResponse.SERVING
        (folder / "1").rename(folder / "away")
        assert next(watch).status == HealthCheckResponse.NOT_SERVING
        with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
            PredictionServiceStub(channel).Predict(request(text=["a"]))
        (folder / "away").rename(folder / "1")
        assert next(watch).status == HealthCheckResponse.SERVING
