"""`serve` in a process of its own, on free ports of the loopback address."""

import re
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from typing import NamedTuple

STOP_SECONDS = 40


class Served(NamedTuple):
    process: subprocess.Popen
    target: str  # HOST:PORT of gRPC
    rest_port: int


@contextmanager
def serving(folder, *flags):
    ports = ("--port", "0", "--rest-port", "0")
    command = [sys.executable, "-m", "xlnet_ernie", "serve", folder, *ports, *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr:
                print(line, end="", file=sys.stderr)
                if found := re.search(r"gRPC on (127\.0\.0\.1:\d+), REST on \S+?:(\d+)\b(?!\.)", line):
                    break
            else:
                sys.exit("The server did not start.")
            threading.Thread(target=sys.stderr.writelines, args=[process.stderr], daemon=True).start()
            yield Served(process, found[1], int(found[2]))
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(STOP_SECONDS)
            process.kill()
