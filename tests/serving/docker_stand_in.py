"""Plays `docker` for check_image.py. The image is the Dockerfile's last stage, read and not built, and the
container is its entrypoint on this machine's loopback. State is kept in the folder $STAND_IN_STATE.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

STATE = Path(os.environ["STAND_IN_STATE"])
IMAGE, ENVIRONMENT, PID, STATUS = (STATE / name for name in ("image", "environment", "pid", "status"))


def build(source):
    stage = (source / "Dockerfile").read_text().rpartition("\nFROM ")[2].replace("\\\n", "")
    stage = stage.replace("/opt/serving", str(source / "serving")).replace(
        '"python"', json.dumps(sys.executable)
    )
    said = dict(line.split(" ", 1) for line in stage.splitlines())
    config = {
        "User": said["USER"],
        "Env": [variable for variable in said["ENV"].split() if not variable.startswith("PATH=")],
        "ExposedPorts": {f"{port}/tcp": {} for port in said["EXPOSE"].split()},
        "Entrypoint": json.loads(said["ENTRYPOINT"]),
        "Healthcheck": {"Test": ["CMD", *json.loads(said["HEALTHCHECK"].partition(" CMD ")[2])]},
    }
    IMAGE.write_text(json.dumps([{"Size": 0, "Config": config}]))


def config():
    return json.loads(IMAGE.read_text())[0]["Config"]


def start(words):
    image = next(place for place, word in enumerate(words) if not word.startswith("--"))
    options = [word.partition("=")[::2] for word in words[:image]]
    variables = [*config()["Env"], *(value for name, value in options if name == "--env")]
    environment = os.environ | dict(variable.split("=", 1) for variable in variables)
    source, target, _ = dict(options)["--volume"].split(":")
    environment["MODEL_BASE_PATH"] = environment["MODEL_BASE_PATH"].replace(target, source)
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    ENVIRONMENT.write_text(json.dumps(environment))
    command = [*config()["Entrypoint"], *words[image + 1 :], "--host=127.0.0.1"]
    watcher = [
        "sh",
        "-c",
        '"$@" & echo $! > pid; wait $!; echo $? > ending; mv ending status',
        "sh",
        *command,
    ]
    with (STATE / "log").open("w") as log:
        subprocess.Popen(watcher, cwd=STATE, env=environment, stdout=log, stderr=log)


def stop(number, seconds):
    if not STATUS.exists():
        os.kill(int(PID.read_text()), number)
    deadline = time.monotonic() + seconds
    while not STATUS.exists() and time.monotonic() < deadline:
        time.sleep(0.1)


with (STATE / "calls").open("a") as calls:
    print(*sys.argv[1:], file=calls)
match sys.argv[1:]:
    case ["info"]:
        pass
    case ["build", "--tag", _, source]:
        build(Path(source))
    case ["image", "inspect", _]:
        print(IMAGE.read_text())
    case ["image", "rm", _]:
        IMAGE.unlink()
    case ["run", *words]:
        start(words)
    case ["container", "inspect", _]:
        status = int(STATUS.read_text()) if STATUS.exists() else None
        print(json.dumps([{"State": {"Running": status is None, "ExitCode": status or 0}}]))
    case ["exec", _, "id", "-u"]:
        print(config()["User"])
    case ["exec", _, *command]:
        os.execve(command[0], command, json.loads(ENVIRONMENT.read_text()))
    case ["stop", "-t", seconds, _]:
        stop(signal.SIGTERM, int(seconds))
    case ["logs", _]:
        print((STATE / "log").read_text())
    case ["rm", "--force", _]:
        stop(signal.SIGKILL, 10)
    case unknown:
        sys.exit(f"the stand-in does not know: docker {unknown}")
