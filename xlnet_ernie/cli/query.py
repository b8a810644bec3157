"""The `query` command."""

import sys
from collections.abc import Iterable, Mapping
from io import BytesIO
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import typer

from xlnet_ernie.errors import UserError


def query(
    texts: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[TEXT]...", help="Without any, standard input: a text or a JSON object on each line."
        ),
    ] = None,
    target: Annotated[str, typer.Option(metavar="HOST:PORT", help="The gRPC server.")] = "127.0.0.1:8500",
    name: Annotated[
        str | None, typer.Option(help="The model's name.", show_default="the server's only model")
    ] = None,
    version: Annotated[int | None, typer.Option(help="The model's version.", show_default="highest")] = None,
    label: Annotated[str | None, typer.Option(help="A version's label, such as `stable`.")] = None,
    signature: Annotated[
        str | None, typer.Option(help="`embed` gives embeddings.", show_default="serving_default")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="Of standard input, if not UTF-8, such as gb18030.")
    ] = None,
    batch_size: Annotated[int, typer.Option(min=1, help="Rows in each request.")] = 32,
    timeout: Annotated[float, typer.Option(help="Seconds for each request, retries included.")] = 120.0,
    retries: Annotated[int, typer.Option(min=0, help="While the server is unreachable or full.")] = 3,
    tls: Annotated[bool, typer.Option("--tls", help="Use TLS. Each option below implies it.")] = False,
    tls_ca: Annotated[
        Path | None, typer.Option(metavar="PEM", help="The authority to trust, in place of the public ones.")
    ] = None,
    tls_cert: Annotated[
        Path | None, typer.Option(metavar="PEM", help="The client's certificate, for mutual TLS.")
    ] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="PEM", help="Its private key.")] = None,
    tls_server_name: Annotated[
        str | None, typer.Option(metavar="HOST", help="The name in the server's certificate, if another.")
    ] = None,
    api_key_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The server's API key.", show_default="$XLNET_ERNIE_API_KEY, or none"
        ),
    ] = None,
) -> None:
    """Ask a running server, and print one JSON line per text, with its `row`."""
    from xlnet_ernie.client import Client
    from xlnet_ernie.client.api_key import read_api_key
    from xlnet_ernie.client.pairs import PAIR_SIGNATURE, starts_with_pair
    from xlnet_ernie.client.rows import batches, dense_columns, json_rows

    if not texts and sys.stdin.isatty():
        batch_size = 1  # Someone typing wants each answer at once.
    with Client(
        target,
        name,
        version=version,
        label=label,
        timeout=timeout,
        retries=retries,
        tls=tls,
        tls_ca=tls_ca,
        tls_cert=tls_cert,
        tls_key=tls_key,
        tls_server_name=tls_server_name,
        api_key=read_api_key(api_key_file),
    ) as client:
        stream: BinaryIO = BytesIO() if texts else sys.stdin.buffer
        done, is_pair = 0, False
        if not texts and signature is None and PAIR_SIGNATURE in client.signatures():
            is_pair, stream = starts_with_pair(stream)
        signature = PAIR_SIGNATURE if is_pair else signature or "serving_default"
        inputs = client.signature(signature).inputs
        lists = [key for key, spec in inputs.items() if len(spec.shape or ()) == 2]
        if numeric := [key for key in lists if inputs[key].dtype != object]:
            raise UserError(f"`query` sends texts, and {numeric[0]!r} takes lists of numbers. Use `Client`.")
        for batch in batches(_rows(texts, stream, list(inputs), lists, encoding), batch_size):
            try:
                outputs = client.predict(dense_columns(batch), signature)
            except UserError as error:
                if not done:
                    raise
                raise UserError(f"in the request that starts at row {done + 1:,}: {error}") from None
            numbers = range(done + 1, done + len(batch) + 1)
            print("\n".join(json_rows(outputs, batch, numbers)), flush=True)
            done += len(batch)


def _rows(
    texts: list[str] | None, stream: BinaryIO, names: list[str], lists: list[str], encoding: str | None
) -> Iterable[Mapping[str, Any]]:
    from xlnet_ernie.data.lines import read_input_lines

    if not texts:
        return read_input_lines(stream, names, lists, encoding)
    if len(names) != 1:
        raise UserError(
            f"this model takes {' and '.join(names)}. "
            "Give JSON objects with those keys on standard input, one on each line."
        )
    return [{names[0]: text} for text in texts]
