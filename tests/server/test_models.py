"""Several models, policies and labels, from a config file or a reload request."""

import json
import shutil
from contextlib import contextmanager

import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from tests.server.test_rest import call
from tests.server.toys import connect, listed, model_list, reload, wait_until
from xlnet_ernie.cli.query import query
from xlnet_ernie.client import Client, ServerError
from xlnet_ernie.errors import FileError
from xlnet_ernie.files import write_atomically
from xlnet_ernie.server import Options, Server
from xlnet_ernie.server.config_files import read_config_file
from xlnet_ernie.server.model import Model

ALL = "model_version_policy { all {} }"
WEIGHTS = {0.1: 1, 2.0: 2}


def label(name, version):
    return f'version_labels {{ key: "{name}" value: {version} }}'


def only(*versions):
    return f"model_version_policy {{ specific {{ versions: {list(versions)} }} }}"


@pytest.fixture
def config(tmp_path):
    return tmp_path / "models.config"


@pytest.fixture
def serving(config):
    @contextmanager
    def start(*models, poll_seconds=0, **options):
        config.write_text(model_list(*models))
        server = Server(
            config_file=config, rest_port=0, poll_seconds=poll_seconds, options=Options(**options)
        )
        with server, connect(server.port) as channel:
            yield server, channel

    return start


def answering(server, path):
    """The toy that answers, known by its weight, or else the HTTP status."""
    status, reply = call(server, f"/v1/models/{path}:predict", {"inputs": ["a"]})
    return WEIGHTS[reply["outputs"]["score"][0]] if status == 200 else status


def states(server, path):
    return {
        int(x["version"]): x["state"] for x in call(server, f"/v1/models/{path}")[1]["model_version_status"]
    }


def test_models_versions_and_labels_over_both_protocols(serving, toys, capsys):
    both = listed("both", toys, ALL + label("stable", 1) + label("a b", 2))
    with serving(both, listed("old", toys, only(1))) as (server, _):
        paths = {"both": 2, "both/versions/1": 1, "both/labels/stable": 1, "both/labels/a%20b": 2, "old": 1}
        paths |= {"old/versions/2": 404, "old/labels/stable": 400}
        assert {path: answering(server, path) for path in paths} == paths
        assert list(states(server, "both/labels/stable").items()) == [(2, "AVAILABLE"), (1, "AVAILABLE")]
        assert states(server, "both/versions/1") == {1: "AVAILABLE"}
        assert call(server, "/v1/models/both/labels/stable/metadata")[1]["model_spec"]["version"] == "1"

        target = f"127.0.0.1:{server.port}"
        for choice, score in [({}, 2), ({"version": 1}, 0.1), ({"label": "stable"}, 0.1)]:
            query(["a"], target, "both", **choice)
            assert json.loads(capsys.readouterr().out)["score"] == score
        with Client(target, "both") as client:
            assert list(client.predict({"text": ["a"]}, outputs=["score"])) == ["score"]
        with pytest.raises(ServerError, match="not serving version 2 of a model named 'old'"):
            query(["a"], target, "old", version=2)
        with pytest.raises(ServerError, match="Give the name"):
            query(["a"], target)


@pytest.mark.parametrize(
    ("more", "latest", "specific"),
    [
        ("", 1, None),
        ("model_version_policy { latest {} }", 1, None),
        ("model_version_policy { latest { num_versions: 3 } }", 3, None),
        (ALL, None, None),
        ("model_version_policy: { specific: { versions: 0, versions: 7 } }", None, {0, 7}),
    ],
)
def test_policies(config, more, latest, specific):
    config.write_text("# a comment\n" + model_list(listed("a", "/a", more)))
    [model] = read_config_file(config)
    assert (model.latest, model.specific) == (latest, specific)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (model_list(listed("a", "/a"), 'config { nmae: "b" }'), "line 3: .*nmae"),
        (model_list(listed("a", "/a"))[:-3], "protobuf text form"),
        (model_list(listed("a", "/a", "model_version_policy { specific {} }")), "names no version"),
        (model_list(listed("a", "/a\\0")), "not a path"),
        (model_list('config { name: "\\377" }'), "protobuf text form"),
        ('{"model_config_list": []}', "line 1"),
    ],
)
def test_a_bad_file_names_the_place(config, text, words):
    config.write_text(text)
    with pytest.raises(FileError, match=f"models.config.*{words}"):
        Server(config_file=config)


@pytest.mark.parametrize(
    ("more", "words"), [(label("next", 3), "label 'next'"), (only(3), r"holds \[1, 2\]")]
)
def test_a_start_needs_the_versions_that_are_named(serving, toys, more, words):
    with pytest.raises(FileError, match=words), serving(listed("toy", toys, more)):
        pass


def test_reloading_is_off_unless_allowed(channel, toys):
    reply = reload(channel, model_list(listed("new", toys)))
    assert (reply.code().name, "--allow-reload" in reply.details()) == ("UNIMPLEMENTED", True)


def test_a_reload_adds_moves_and_removes_and_loads_only_what_is_new(serving, toys, folder, monkeypatch):
    with serving(listed("a", toys, only(1) + label("stable", 1)), allow_reload=True) as (server, channel):
        loads, init = [], Model.__init__
        monkeypatch.setattr(Model, "__init__", lambda *given: loads.append(given[1]) or init(*given))
        reply = reload(channel, model_list(listed("a", toys, ALL + label("stable", 2)), listed("b", folder)))
        assert (reply.result().status.error_code, loads) == (0, [toys / "2", folder / "1"])
        assert [answering(server, path) for path in ("a/labels/stable", "a/versions/1", "b")] == [2, 1, 1]

        refused = reload(channel, model_list(listed("a", toys, only(1)), listed("b", folder, only(9))))
        assert (refused.code().name, answering(server, "a")) == ("UNKNOWN", 2)

        reload(channel, model_list(listed("b", toys))).result()
        assert (answering(server, "a"), answering(server, "b")) == (404, 2)
        wait_until(lambda: states(server, "a") == {1: "END", 2: "END"})


def test_a_new_label_may_wait_for_its_version_but_a_working_one_cannot_be_moved_there(serving, folder, toys):
    first = listed("toy", folder, ALL + label("stable", 1) + label("next", 2))
    with serving(first, poll_seconds=0.1, allow_reload=True, allow_unavailable_labels=True) as (
        server,
        channel,
    ):
        assert answering(server, "toy/labels/next") == 404
        moved = reload(channel, model_list(listed("toy", folder, ALL + label("stable", 2))))
        assert (moved.code().name, answering(server, "toy/labels/stable")) == ("FAILED_PRECONDITION", 1)
        shutil.copytree(toys / "2", folder / "2")
        wait_until(lambda: answering(server, "toy/labels/next") == 2)


def test_the_file_is_polled_and_a_bad_one_changes_nothing(serving, config, toys, tmp_path, caplog):
    with serving(listed("a", toys), config_poll_seconds=0.05) as (server, _):
        write_atomically(config, "model_config_list {")
        wait_until(lambda: "not applied" in caplog.text)
        write_atomically(config, model_list(listed("b", tmp_path / "late")))
        wait_until(lambda: "no such folder" in caplog.text)
        assert (answering(server, "a"), caplog.text.count("not applied")) == (2, 2)
        shutil.copytree(toys, tmp_path / "arriving").rename(tmp_path / "late")
        wait_until(lambda: answering(server, "b") == 2)
        assert answering(server, "a") == 404


def test_health_is_by_model_and_for_all_of_them(serving, toys, folder):
    with serving(listed("a", toys), listed("b", folder), poll_seconds=0.05) as (server, channel):

        def is_serving(name):
            return (
                HealthStub(channel).Check(HealthCheckRequest(service=name)).status
                == HealthCheckResponse.SERVING
            )

        assert call(server, "/health/ready")[0] == 200
        shutil.rmtree(folder / "1")
        wait_until(lambda: not is_serving("b") and not is_serving(""))
        assert (is_serving("a"), answering(server, "a")) == (True, 2)
        assert (call(server, "/health/ready")[0], call(server, "/health/live")[0]) == (503, 200)
