"""The connection to a server, plain or over TLS."""

import ipaddress
import re
import ssl

import grpc

from xlnet_ernie.client.pem import File, load_authority, load_identity, read_pem
from xlnet_ernie.errors import UserError


def credentials(ca: File | None, cert: File | None, key: File | None) -> grpc.ChannelCredentials:
    if (cert is None) != (key is None):
        raise UserError("a client certificate and its key go together: give both")
    ca_pem, cert_pem, key_pem = (None if path is None else read_pem(path) for path in (ca, cert, key))
    trial = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if ca_pem:
        load_authority(trial, ca_pem)
    if cert_pem and key_pem:
        load_identity(trial, cert_pem, key_pem)
    return grpc.ssl_channel_credentials(ca_pem, key_pem, cert_pem)


def open_channel(target: str, trust: grpc.ChannelCredentials | None, server_name: str | None) -> grpc.Channel:
    options: list[tuple[str, int | str]] = [
        ("grpc.enable_http_proxy", int(not _is_local(_host(target)))),
        ("grpc.max_receive_message_length", -1),
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 1000),
        ("grpc.use_local_subchannel_pool", 1),
    ]
    if trust is None:
        return grpc.insecure_channel(f"dns:///{target}", options)
    if server_name:
        options.append(("grpc.ssl_target_name_override", server_name))
    return grpc.secure_channel(f"dns:///{target}", trust, options)


def _host(target: str) -> str:
    match = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.-]+)):([0-9]{1,5})", target)
    if not match or not 0 < int(match[3]) < 65536:
        raise UserError(f"the target must be HOST:PORT, such as 127.0.0.1:8500, not {target!r}")
    return match[1] or match[2]


def _is_local(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower().rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified
