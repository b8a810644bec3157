"""A server's certificate and key, and taking up renewed ones while it runs."""

import logging
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

import grpc

from xlnet_ernie.client.tls import File, load_authority, load_identity, read_pem
from xlnet_ernie.errors import UserError
from xlnet_ernie.files import as_path

log = logging.getLogger(__name__)
RENEWAL_SECONDS = 1.0


@dataclass(frozen=True)
class Tls:
    """PEM contents. With `client_ca`, every caller must show a certificate from that authority.

    When any of `files` changes, a server calls `read_again`.
    With an Ed25519 or P-521 key, grpcio 1.86 fails the handshake.
    """

    cert: bytes
    key: bytes = field(repr=False)
    client_ca: bytes | None = None
    files: tuple[Path, ...] = field(default=(), compare=False)
    read_again: "Callable[[], Tls] | None" = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        self.ssl_context()

    @classmethod
    def from_files(cls, cert: File, key: File, client_ca: File | None = None) -> Self:
        """From the paths of PEM files."""
        authority = None if client_ca is None else read_pem(client_ca)
        # Links stay unresolved: certbot and Kubernetes renew by pointing them elsewhere.
        files = tuple(as_path(file).absolute() for file in (cert, key, client_ca) if file is not None)
        return cls(read_pem(cert), read_pem(key), authority, files, partial(cls.from_files, *files))

    def ssl_context(self) -> ssl.SSLContext:
        # Not ssl.create_default_context: no authority but `client_ca` may vouch for a caller.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        load_identity(context, self.cert, self.key)
        if self.client_ca is not None:
            load_authority(context, self.client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
        return context


class Certificates:
    """What new connections get, on every port. Those that are open go on as they began."""

    def __init__(self, tls: Tls) -> None:
        self._tls, self._context = tls, tls.ssl_context()
        self._files = tls.files if all(map(Path.is_file, tls.files)) else ()  # A pipe can be read only once.
        self._seen: object = None
        self._tried: object = None

    def ssl_context(self) -> ssl.SSLContext:
        return self._context

    def grpc_credentials(self) -> grpc.ServerCredentials:
        """For one port."""
        given = self._tls

        def if_renewed() -> Any:  # grpcio asks before every handshake.
            nonlocal given
            if given is self._tls:
                return None
            return _for_grpc(given := self._tls)

        return grpc.dynamic_ssl_server_credentials(_for_grpc(given), if_renewed, given.client_ca is not None)

    def refresh(self) -> None:
        """Look at the files once. A copy may be under way, so they are read when two looks in a row agree."""
        before, self._seen = self._seen, [_state(file) for file in self._files]
        if self._seen != before or self._seen == self._tried or not (self._files and self._tls.read_again):
            return
        self._tried = self._seen
        try:
            renewed = self._tls.read_again()
            if (renewed.client_ca is None) != (self._tls.client_ca is None):
                raise UserError("turning mutual TLS on or off takes a restart")
            if renewed != self._tls:
                self._tls, self._context = renewed, renewed.ssl_context()
                log.info("New connections get the renewed TLS files")
        except UserError as error:
            log.warning("The changed TLS files are not used, and the earlier ones stay: %s", error)


def _for_grpc(tls: Tls) -> Any:
    return grpc.ssl_server_certificate_configuration([(tls.key, tls.cert)], tls.client_ca)


def _state(file: Path) -> tuple[int, int, int] | None:
    try:
        stat = file.stat()
    except OSError:
        return None
    return stat.st_ino, stat.st_size, stat.st_ctime_ns
