"""An S3 server on loopback, with explicit keys, that can be stopped and started again."""

import json
import socket
import subprocess
import time
from contextlib import ExitStack

import s3fs

KEY, SECRET = "test-key", "test-secret"
PARTS = ("master", "volume", "filer", "s3")


class Seaweed:
    def __init__(self, folder):
        with ExitStack() as stack:
            sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in PARTS * 2]
            ports = [each.getsockname()[1] for each in sockets]
        user = {
            "name": "test",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
        names = [f"{part}.port{kind}" for kind in ("", ".grpc") for part in PARTS]
        self._folder, endpoint = folder, f"http://127.0.0.1:{ports[PARTS.index('s3')]}"
        self._command = [
            *("weed", "server", "-s3", "-dir=.", "-s3.config=s3.json", "-master.telemetry=false"),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0"),
            *("-master.volumeSizeLimitMB=256", "-volume.max=64"),
            *(f"-{name}={port}" for name, port in zip(names, ports, strict=True)),
        ]
        self.environment = {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "no_proxy": "127.0.0.1",
        }
        self.fs = s3fs.S3FileSystem(
            key=KEY,
            secret=SECRET,
            endpoint_url=endpoint,
            client_kwargs={"region_name": "us-east-1"},
            config_kwargs={"proxies": {}, "retries": {"max_attempts": 1}},
            use_listings_cache=False,
        )

    def start(self):
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(self._command, cwd=self._folder, stdout=log, stderr=log)
        for _ in range(120):
            try:
                self.fs.makedirs("bucket", exist_ok=True)
                return self.fs.pipe("bucket/ready", b"x" * 2000)
            except Exception:
                assert self._process.poll() is None, (self._folder / "log").read_text()
                time.sleep(0.5)
        raise TimeoutError("SeaweedFS did not start")

    def stop(self):
        self._process.kill()
        self._process.wait()
