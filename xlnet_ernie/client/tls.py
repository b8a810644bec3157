"""Certificates and keys in PEM form. gRPC says little about bad ones, so they are tried out here first."""

import os
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import grpc

from xlnet_ernie.errors import FileError, UserError
from xlnet_ernie.files import as_path

File = str | os.PathLike[str]


def channel_credentials(ca: File | None, cert: File | None, key: File | None) -> grpc.ChannelCredentials:
    if (cert is None) != (key is None):
        raise UserError("a client certificate and its key go together: give both")
    ca_pem, cert_pem, key_pem = (None if path is None else read_pem(path) for path in (ca, cert, key))
    trial = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if ca_pem:
        load_authority(trial, ca_pem)
    if cert_pem and key_pem:
        load_identity(trial, cert_pem, key_pem)
    return grpc.ssl_channel_credentials(ca_pem, key_pem, cert_pem)


def read_pem(path: File) -> bytes:
    try:
        content = as_path(path).read_bytes()
    except OSError as error:
        raise FileError(path, f"cannot be read: {error.strerror}") from None
    if b"-----BEGIN " not in content:
        raise FileError(path, "is not in PEM form: it has no -----BEGIN line")
    return content


def load_identity(context: ssl.SSLContext, cert: bytes, key: bytes) -> None:
    def no_password() -> bytes:
        raise UserError("the TLS key is encrypted. Give one that needs no password.")

    try:
        with _as_file(cert) as cert_file, _as_file(key) as key_file:
            context.load_cert_chain(cert_file, key_file, no_password)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise UserError("the TLS key does not belong to the certificate") from None
        why = error.reason or "one is damaged, or they are swapped"
        raise UserError(f"the TLS certificate and key cannot be used: {why}") from None


def load_authority(context: ssl.SSLContext, ca: bytes) -> None:
    try:
        context.load_verify_locations(cadata=ca.decode("ascii", "ignore"))
    except (ssl.SSLError, ValueError):
        raise UserError("the TLS certificate authority holds no readable certificate") from None


@contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """`ssl` reads keys only from paths. On Linux this one is in memory, so no disk need be writable."""
    if hasattr(os, "memfd_create") and Path("/proc/self/fd").is_dir():
        with os.fdopen(os.memfd_create("pem"), "wb", buffering=0) as memory:
            memory.write(content)
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(content)
            yield file.name
