"""The server's certificate, for both ports."""

import ssl
from dataclasses import dataclass, field
from typing import Self

import grpc

from xlnet_ernie.client.pem import File, load_authority, load_identity, read_pem


@dataclass(frozen=True)
class Tls:
    """PEM contents. With `client_ca`, every caller must show a certificate from that authority."""

    cert: bytes
    key: bytes = field(repr=False)
    client_ca: bytes | None = None

    def __post_init__(self) -> None:
        self.ssl_context()

    @classmethod
    def from_files(cls, cert: File, key: File, client_ca: File | None = None) -> Self:
        """From the paths of PEM files."""
        return cls(read_pem(cert), read_pem(key), None if client_ca is None else read_pem(client_ca))

    def grpc_credentials(self) -> grpc.ServerCredentials:
        mutual = self.client_ca is not None
        return grpc.ssl_server_credentials([(self.key, self.cert)], self.client_ca, mutual)

    def ssl_context(self) -> ssl.SSLContext:
        # Not ssl.create_default_context: no authority but `client_ca` may vouch for a caller.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        load_identity(context, self.cert, self.key)
        if self.client_ca is not None:
            load_authority(context, self.client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
        return context
