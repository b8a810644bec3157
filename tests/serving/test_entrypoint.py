"""The image's entrypoint, health check and example configs."""

import configparser
import json
import os
import shutil
import signal
import socket
import ssl
import sys
from http.client import HTTPSConnection

import pytest
import trustme

from tests.server.toys import save_toy, wait_until
from tests.serving.image import (
    PATIENCE,
    REQUIREMENTS,
    ROOT,
    entrypoint,
    modules_outside,
    path_with,
    run,
    without,
)

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "toy"
    save_toy(folder / "1", 1.0)
    save_toy(folder / "2", 2.0)
    return folder


def healthcheck(port):
    return run(sys.executable, "serving/healthcheck.py", env=os.environ | {"SERVER_HEALTH_PORT": str(port)})


def test_the_image_asks_for_the_versions_that_the_package_does():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg", encoding="utf-8")
    assert set(REQUIREMENTS) < set(setup["options"]["install_requires"].splitlines())


def test_the_entrypoint_passes_the_stock_flags_and_then_its_arguments_as_given(tmp_path):
    path = path_with(tmp_path, "xlnet-ernie", "import json, sys; print(json.dumps(sys.argv[1:]))")
    environment = {
        "PATH": path,
        "MODEL_BASE_PATH": "/my models",
        "MODEL_NAME": "a *",
        "SERVER_HEALTH_PORT": "7",
    }
    result = run("sh", "serving/entrypoint.sh", "--model_config_file=/a b/$HOME", env=environment)
    assert json.loads(result.stdout) == [
        *("serve", "--host=0.0.0.0", "--port=8500", "--rest_api_port=8501", "--health-port=7"),
        *("--model_name=a *", "--model_base_path=/my models/a *", "--model_config_file=/a b/$HOME"),
    ]


def test_the_entrypoint_serves_with_only_the_images_packages_and_exits_0_on_sigterm(toy, tmp_path):
    outside = modules_outside(*REQUIREMENTS)
    assert {"matplotlib", "sklearn", "sentencepiece"} <= set(outside)
    with entrypoint(toy, tmp_path) as (server, ports):
        assert healthcheck(ports["health"]).returncode == 0

        query = [*without([*outside, "tensorflow"]), "query", "--target", f"127.0.0.1:{ports['gRPC']}"]
        assert run(*query, "好").stdout == '{"row": 1, "label": "好", "score": 6.0}\n'
        refused = run(*query, "--signature", "parse", "my secret")
        assert (refused.returncode, len(refused.stderr.splitlines())) == (2, 1)

        server.send_signal(signal.SIGTERM)
        assert "my secret" not in server.stderr.read()
        assert server.wait(PATIENCE) == 0


def test_the_example_configs_and_the_health_check_work_under_mutual_tls(toy, tmp_path):
    for name in ("sentiment", "entities"):
        shutil.copytree(toy, tmp_path / name)
    models = (ROOT / "serving/configs/models.config").read_text().replace('"/models/', f'"{tmp_path}/')
    (tmp_path / "models.config").write_text(models)
    authority, context = trustme.CA(), ssl.create_default_context()
    identity = authority.issue_cert("127.0.0.1")
    authority.configure_trust(context)
    identity.configure_cert(context)
    arguments = [
        f"--model_config_file={tmp_path}/models.config",
        *("--enable_batching", "--batching_parameters_file=serving/configs/batching.config"),
        "--monitoring_config_file=serving/configs/monitoring.config",
    ]
    pems = {
        "cert": identity.cert_chain_pems[0],
        "key": identity.private_key_pem,
        "client-ca": authority.cert_pem,
    }
    for name, pem in pems.items():
        pem.write_to_path(tmp_path / name)
        arguments.append(f"--tls-{name}={tmp_path / name}")

    with entrypoint(tmp_path / "absent", tmp_path, *arguments) as (_, ports):
        rest = HTTPSConnection("127.0.0.1", int(ports["REST"]), timeout=PATIENCE, context=context)
        scores = {"sentiment/labels/stable": 3, "sentiment/labels/canary": 6, "entities": 6}
        for model, score in scores.items():
            rest.request("POST", f"/v1/models/{model}:predict", '{"inputs": ["abc"]}')
            assert json.load(rest.getresponse())["outputs"]["score"] == [score]
        rest.request("GET", "/monitoring/prometheus/metrics")
        assert b'model_name="entities"' in rest.getresponse().read()
        rest.close()

        assert healthcheck(ports["health"]).returncode == 0
        for version in "12":
            (tmp_path / "entities" / version).rename(tmp_path / f"removed-{version}")
        wait_until(lambda: healthcheck(ports["health"]).stderr == "not ready: HTTP 503\n")
        assert healthcheck(ports["health"]).returncode == 1


def test_the_health_check_fails_when_nothing_listens():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        result = healthcheck(reserved.getsockname()[1])
    assert result.returncode == 1
    assert result.stderr.startswith("no answer on port")
