"""Infinity, the peer server in speed.py, on loopback and with its telemetry off."""

import http.client
import json
import os
import socket
import subprocess
import sys
import threading
import time
from base64 import b64decode
from contextlib import ExitStack, suppress

import numpy as np
from speed_ours import Asked

QUIET = {"DO_NOT_TRACK": "1", "INFINITY_ANONYMOUS_USAGE_STATS": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
QUIET["ORT_DISABLE_TELEMETRY"] = "1"  # for the ONNX Runtime inside it


class Infinity(Asked, ExitStack):
    """With its engine for CPUs, ONNX Runtime, where that knows the model, and otherwise with torch."""

    def __init__(self, program, folder):
        super().__init__()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        is_bert = json.loads((folder / "config.json").read_text())["model_type"] == "bert"
        engine = ["optimum", "--pooling-method", "mean"] if is_bert else ["torch", "--no-bettertransformer"]
        flags = ["--host", "127.0.0.1", "--port", self._port, "--device", "cpu", "--no-model-warmup"]
        flags += ["--served-model-name", "peer", "--log-level", "warning", "--engine", *engine]
        home = dict.fromkeys(("INFINITY_HOME", "HF_HOME"), f"{folder.absolute()}-infinity") | {
            "HF_HUB_OFFLINE": "1"
        }
        process = subprocess.Popen(
            list(map(str, [program.absolute(), "v2", "--model-id", ".", *flags])),
            env=os.environ | QUIET | home,
            stdout=sys.stderr,
            cwd=folder,  # It finds an ONNX file only by its bare name.
        )
        self.pid, self._local = process.pid, threading.local()
        self.callback(process.wait)
        self.callback(process.kill)
        while process.poll() is None:
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", self._port)):
                return
            time.sleep(0.5)
        raise RuntimeError("Infinity did not start")

    def __call__(self, case):
        self._local = threading.local()  # It closes connections that have been idle for seconds.
        return super().__call__(case)

    def embed(self, texts):
        if not hasattr(self._local, "connection"):
            self._local.connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=60)
        body = json.dumps({"model": "peer", "input": texts, "encoding_format": "base64"}).encode()
        self._local.connection.request("POST", "/embeddings", body, {"Content-Type": "application/json"})
        rows = json.load(self._local.connection.getresponse())["data"]
        return np.array([np.frombuffer(b64decode(row["embedding"]), "float32") for row in rows])
