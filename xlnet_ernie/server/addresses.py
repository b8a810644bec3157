"""Hosts and ports to listen on."""

import errno
import socket
from pathlib import Path

from xlnet_ernie.errors import FileError, UserError


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def check_socket_path(path: str) -> None:
    """gRPC deletes a UNIX socket that is in its way, even one that another server listens on."""
    if not Path(path).parent.is_dir():
        raise FileError(path, "the folder for this socket does not exist")
    if Path(path).exists() and not Path(path).is_socket():
        raise FileError(path, "exists, and is not a socket")
    if Path(path).exists():
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(1)
            if probe.connect_ex(path) != errno.ECONNREFUSED:
                raise FileError(path, "the socket is in use")


def listen(host: str, port: int) -> socket.socket:
    """A listening socket, or an error that says why there can be none."""
    if not host:
        raise UserError("the host is empty. Use 127.0.0.1 for this machine only, or 0.0.0.0 for everyone.")
    if not 0 <= port < 65536:
        raise UserError(f"a port must be between 0 and 65535, not {port}")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:  # TypeError: a host name that cannot be encoded
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            problem = "the port is in use. Choose another, or 0 for any free one."
        else:
            problem = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise UserError(f"cannot listen on {address(host, port)}: {problem}") from None
