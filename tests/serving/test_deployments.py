"""The compose and Kubernetes files, read by real validators. Nothing is started."""

import inspect
import json
import os
import re
import shutil

import kubernetes_validate
import pytest
import yaml

from tests.serving.image import ROOT, run
from xlnet_ernie.cli.serve import serve
from xlnet_ernie.server.server import LAST_REPLY_SECONDS

CLOSING_SECONDS = 2 * LAST_REPLY_SECONDS
RESOURCES = list(yaml.safe_load_all((ROOT / "serving/kubernetes.yaml").read_text()))


@pytest.mark.parametrize("resource", RESOURCES, ids=lambda resource: resource["kind"])
def test_the_kubernetes_file_fits_the_schema(resource):
    assert kubernetes_validate.validate(resource, "1.30", strict=True) == "1.30"


def test_the_pod_is_probed_on_the_images_health_port_and_has_time_to_drain():
    pod = RESOURCES[0]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    probed = {
        ports[container[f"{kind}Probe"]["httpGet"]["port"]] for kind in ("startup", "readiness", "liveness")
    }
    assert probed == {int(re.search(r"SERVER_HEALTH_PORT=(\d+)", (ROOT / "Dockerfile").read_text())[1])}

    pause = int(container["lifecycle"]["preStop"]["exec"]["command"][-1])
    drain = int(dict(argument.split("=") for argument in container["args"])["--drain-seconds"])
    assert pod["terminationGracePeriodSeconds"] > pause + drain + CLOSING_SECONDS


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="docker-compose is not on PATH: see .ci/tools")
def test_compose_publishes_on_loopback_and_leaves_time_to_drain(tmp_path):
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "MODELS": str(tmp_path)}
    environment["DOCKER_HOST"] = f"unix://{tmp_path}/no-engine"
    result = run("docker-compose", "--file=serving/compose.yaml", "config", "--format=json", env=environment)
    assert result.returncode == 0, result.stderr
    service = json.loads(result.stdout)["services"]["server"]
    assert service["build"]["context"] == str(ROOT)
    assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
    mounts = {volume["target"]: volume["source"] for volume in service["volumes"] if volume.get("read_only")}
    assert mounts == {"/models": str(tmp_path), "/configs": str(ROOT / "serving/configs")}
    drain = inspect.signature(serve).parameters["drain_seconds"].default
    assert int(service["stop_grace_period"].removesuffix("s")) > drain + CLOSING_SECONDS
