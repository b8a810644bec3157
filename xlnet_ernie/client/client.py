"""The gRPC client: one model on one server, ours or the stock one."""

import ipaddress
import json
import random
import re
import reprlib
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import grpc
import numpy as np
from google.protobuf.wrappers_pb2 import StringValue

from xlnet_ernie.client.api_key import VARIABLE, check_api_key
from xlnet_ernie.client.protocol import (
    DEFAULT_MODEL,
    DEFAULT_SIGNATURE,
    DESCRIPTION_FIELD,
    PREDICTION_SERVICE,
    SERVED_MODEL_KEY,
    message_class,
    valid_unicode,
)
from xlnet_ernie.client.streaming import stream_of
from xlnet_ernie.client.tensors import (
    Signature,
    TensorSpec,
    decode_strings,
    read_signatures,
    read_tensor,
    write_tensor,
)
from xlnet_ernie.client.tls import File, channel_credentials
from xlnet_ernie.errors import UserError, suggest
from xlnet_ernie.runtime.stream import Stream

FIRST_RETRY_SECONDS = 0.2
LONGEST_RETRY_SECONDS = 5.0
# A server that is stopping cancels the calls that it has not yet begun.
_WORTH_RETRYING = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
_UNTRUSTED = re.compile("CERTIFICATE_VERIFY_FAILED|not in peer certificate|verification check failed", re.I)


class _Deadline:
    def __init__(self, seconds: float) -> None:
        self.seconds, self._end = seconds, time.monotonic() + seconds

    def remaining(self) -> float:
        return self._end - time.monotonic()


class ServerError(UserError):
    """The server refused a call or could not be reached. `code` is the gRPC status."""

    def __init__(self, message: str, code: grpc.StatusCode = grpc.StatusCode.UNKNOWN) -> None:
        super().__init__(message)
        self.code = code


class Reply(dict[str, Any]):
    """A dictionary, and the `version` of the model that gave it. That is None if the server didn't say."""

    version: int | None = None


class Client:
    """Calls the model `name` at `target`, which is HOST:PORT. Threads may share one.

    Without a name it asks for "default", the stock server's default; our server then names its only model.
    Without a `version` or a `label` it gets the highest version. A call has `timeout` seconds in all, and
    within them is retried up to `retries` times while the server is unreachable, full or stopping.

    `tls` trusts the public authorities, and `tls_ca` those in a PEM file. `tls_cert` and `tls_key` are the
    client's own, for mutual TLS. The server's certificate must name the host, or else `tls_server_name`.
    `api_key` goes with every call.
    """

    def __init__(
        self,
        target: str = "127.0.0.1:8500",
        name: str | None = None,
        *,
        version: int | None = None,
        label: str | None = None,
        timeout: float = 120.0,
        retries: int = 3,
        tls: bool = False,
        tls_ca: File | None = None,
        tls_cert: File | None = None,
        tls_key: File | None = None,
        tls_server_name: str | None = None,
        api_key: str | None = None,
    ) -> None:
        if version is not None and label is not None:
            raise UserError("give a version or a label, not both")
        _check_version(version)
        if retries < 0:
            raise UserError(f"retries must be 0 or more, not {retries}")
        self.target, self.name, self.version, self.label = target, name, version, label
        self.timeout, self.retries = _seconds(timeout), retries
        self._signatures: dict[str, Signature] = {}
        self._metadata = [] if api_key is None else [("authorization", f"Bearer {check_api_key(api_key)}")]
        self._secure = tls or any(x is not None for x in (tls_ca, tls_cert, tls_key, tls_server_name))
        trust = channel_credentials(tls_ca, tls_cert, tls_key) if self._secure else None
        self._channel = _open_channel(target, trust, tls_server_name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the connection, as the end of a `with` block does."""
        self._channel.close()

    def signatures(self) -> dict[str, Signature]:
        """Ask for the inputs and outputs of each signature of the version being served."""
        return self._ask_signatures(_Deadline(self.timeout))

    def signature(self, name: str = DEFAULT_SIGNATURE) -> Signature:
        """One signature, asking the server only if it has not been seen."""
        return self._signature(name, (), _Deadline(self.timeout))

    def description(self, version: int | None = None) -> Reply:
        """What an export records of itself, such as `labels` and `provenance`. Only our server gives it.

        `version` replaces the client's own choice, as to ask about the one that has just answered.
        """
        _check_version(version)
        reply = self._ask_metadata(DESCRIPTION_FIELD, _Deadline(self.timeout), version)
        text = StringValue.FromString(reply.metadata[DESCRIPTION_FIELD].value).value
        return _from_version(json.loads(text), reply.model_spec)

    def predict(
        self,
        inputs: Mapping[str, Any],
        signature: str = DEFAULT_SIGNATURE,
        *,
        outputs: Sequence[str] = (),
        timeout: float | None = None,
    ) -> Reply:
        """Run one batch, given as a list or array for each input. Gives arrays, with strings as str.

        `outputs` names those to send back, if not all. `timeout` replaces the client's for this call.
        """
        if not isinstance(inputs, Mapping):
            raise UserError(
                f'give the inputs by name, as in {{"text": [...]}}, not a {type(inputs).__name__}'
            )
        deadline = _Deadline(self.timeout if timeout is None else _seconds(timeout))
        specs = self._signature(signature, inputs, deadline).inputs
        request = message_class("PredictRequest")(model_spec=self._spec(self.name))
        request.model_spec.signature_name = signature
        request.output_filter.extend([outputs] if isinstance(outputs, str) else outputs)
        for name, values in inputs.items():
            if name not in specs:
                raise UserError(f"signature {signature!r} has no input {name!r}. {suggest(name, specs)}")
            write_tensor(request.inputs[name], _as_array(name, values, specs[name]))
        reply = self._call("Predict", request, deadline)
        arrays = {name: decode_strings(read_tensor(reply.outputs[name])) for name in sorted(reply.outputs)}
        return _from_version(arrays, reply.model_spec)

    def stream(self, memory: Any = None) -> Stream:
        """A text to be sent in pieces to an XLNet. It starts anew, or from an earlier stream's `memory`."""
        return stream_of(self.signatures(), self.predict, memory)

    def _spec(self, name: str | None) -> dict[str, Any]:
        version = None if self.version is None else {"value": self.version}
        label = self.label and valid_unicode(self.label)
        return {"name": valid_unicode(name or DEFAULT_MODEL), "version": version, "version_label": label}

    def _signature(self, name: str, inputs: Iterable[str], deadline: _Deadline) -> Signature:
        known = self._signatures
        if name not in known or not known[name].inputs.keys() >= set(inputs):  # A newer version may differ.
            known = self._ask_signatures(deadline)
        if name not in known:
            raise UserError(f"model {self.name!r} has no signature {name!r}. {suggest(name, known)}")
        return known[name]

    def _ask_signatures(self, deadline: _Deadline) -> dict[str, Signature]:
        packed = self._ask_metadata("signature_def", deadline).metadata["signature_def"].value
        self._signatures = read_signatures(message_class("SignatureDefMap").FromString(packed).signature_def)
        return self._signatures

    def _ask_metadata(self, field: str, deadline: _Deadline, version: int | None = None) -> Any:
        name = self.name  # Another thread may learn it while this one asks.
        request = message_class("GetModelMetadataRequest")(
            model_spec=self._spec(name), metadata_field=[field]
        )
        if version is not None:
            request.model_spec.version.value = version  # which takes the place of any label
        try:
            reply = self._call("GetModelMetadata", request, deadline)
        except ServerError as error:
            if name or not (served := _served_model(error.__cause__)):
                raise
            request.model_spec.name = served
            reply = self._call("GetModelMetadata", request, deadline)
        self.name = request.model_spec.name
        return reply

    def _call(self, method: str, request: Any, deadline: _Deadline) -> Any:
        send = self._channel.unary_unary(
            f"/{PREDICTION_SERVICE}/{method}",
            response_deserializer=message_class(f"{method}Response").FromString,
        )
        payload = request.SerializeToString()
        retries, backoff = self.retries, FIRST_RETRY_SECONDS
        while True:
            try:
                return send(payload, timeout=deadline.remaining(), metadata=self._metadata)
            except grpc.RpcError as error:
                pause = backoff * random.uniform(0.75, 1.25)
                may_pass = error.code() in _WORTH_RETRYING and not _UNTRUSTED.search(error.details() or "")
                if not retries or pause >= deadline.remaining() or not may_pass:
                    message = self._explain(error, request.model_spec, deadline)
                    raise ServerError(message, error.code()) from error
                time.sleep(pause)
                retries, backoff = retries - 1, min(2 * backoff, LONGEST_RETRY_SECONDS)

    def _explain(self, error: Any, spec: Any, deadline: _Deadline) -> str:
        name, code, details = spec.name, error.code(), " ".join((error.details() or "").split())
        if code == grpc.StatusCode.UNAVAILABLE and _UNTRUSTED.search(details):
            return (
                f"the certificate of {self.target} is not trusted. It must come from the authority "
                f"that you gave, and name the host. ({details})"
            )
        if code == grpc.StatusCode.UNAVAILABLE and re.search("failed to connect|resolv|DNS", details):
            hint = "Does it use TLS, and accept your certificate?" if self._secure else "Does it need TLS?"
            if re.search("refused|resolv|DNS", details):
                hint = "Is it running?"
            return f"cannot reach a gRPC server at {self.target}. {hint} Is that its gRPC port?"
        if code == grpc.StatusCode.UNAUTHENTICATED:
            if self._metadata:
                return f"{self.target} does not accept this API key"
            return f"{self.target} needs an API key. `query` reads it from --api-key-file or {VARIABLE}."
        if code == grpc.StatusCode.DEADLINE_EXCEEDED:
            return f"{self.target} gave no answer within {deadline.seconds:g} seconds"
        if code == grpc.StatusCode.NOT_FOUND and "Servable not found" in details:
            served = _served_model(error)
            if served in (None, name) and (spec.HasField("version") or spec.HasField("version_label")):
                label = spec.version_label
                wanted = f"the version {label!r}" if label else f"version {spec.version.value}"
                return f"{self.target} is not serving {wanted} of a model named {name!r}"
            hint = f"It serves {served!r}." if served else "Give the name that the model is served under."
            return f"{self.target} is not serving a model named {name!r}. {hint}"
        return f"{self.target} answered {code.name}: {details}"


def _check_version(version: int | None) -> None:
    if version is not None and not 0 <= version < 2**63:
        raise UserError(f"a version is a number from 0 to 2**63 - 1, not {version}")


def _from_version(values: dict[str, Any], spec: Any) -> Reply:
    reply = Reply(values)
    reply.version = spec.version.value if spec.HasField("version") else None
    return reply


def _seconds(timeout: float) -> float:
    if not 0 < timeout < 1e9:
        raise UserError(f"the timeout must be a positive number of seconds, not {timeout}")
    return timeout


def _served_model(error: Any) -> str | None:
    name = dict(error.trailing_metadata() or ()).get(SERVED_MODEL_KEY)
    return name.decode("utf-8", "replace") if name else None


def _as_array(name: str, values: Any, spec: TensorSpec) -> np.ndarray:
    if spec.dtype is None:
        raise UserError(f"input {name!r} has a type that this client cannot send")
    if spec.dtype.kind != "O":
        try:
            return np.asarray(values, spec.dtype)
        except (TypeError, ValueError, OverflowError):
            raise UserError(f"input {name!r} needs {spec.dtype} numbers, in rows of equal length") from None
    if isinstance(values, str | bytes) and spec.shape:
        raise UserError(f"input {name!r} needs a list of texts, not one string")
    # Objects, because numpy's own string types drop trailing NULs and pad every text to the longest.
    array = np.array(values, dtype=object)
    for place, item in enumerate(array.flat):
        if not isinstance(item, str | bytes):
            found = f"Item {place} is {reprlib.repr(item)}."
            raise UserError(f"input {name!r} needs texts, in rows of equal length. {found}")
    encoded = [item.encode("utf-8", "replace") if isinstance(item, str) else item for item in array.flat]
    return np.array(encoded, dtype=object).reshape(array.shape)


def _open_channel(
    target: str, trust: grpc.ChannelCredentials | None, server_name: str | None
) -> grpc.Channel:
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
