"""The gRPC client: one model on one server, ours or the stock one."""

import ipaddress
import random
import re
import time
from collections.abc import Mapping
from typing import Any, Self

import grpc
import numpy as np

from xlnet_ernie.client.protocol import (
    DEFAULT_MODEL,
    DEFAULT_SIGNATURE,
    PREDICTION_SERVICE,
    SERVED_MODEL_KEY,
    message_class,
)
from xlnet_ernie.client.tensors import (
    Signature,
    TensorSpec,
    decode_strings,
    read_signatures,
    read_tensor,
    write_tensor,
)
from xlnet_ernie.errors import UserError, suggest

FIRST_RETRY_SECONDS = 0.2
# A server that is stopping cancels the calls that it has not yet begun.
_WORTH_RETRYING = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)


class ServerError(UserError):
    """The server refused a call or could not be reached. `code` is the gRPC status."""

    def __init__(self, message: str, code: grpc.StatusCode = grpc.StatusCode.UNKNOWN) -> None:
        super().__init__(message)
        self.code = code


class Client:
    """Calls the model `name` at `target`, which is HOST:PORT. Threads may share one.

    Without a name it asks for "default", the stock server's default; our server then names its model.
    A call has `timeout` seconds in all, and within them is retried up to `retries` times while the server
    is unreachable or full.
    """

    def __init__(
        self,
        target: str = "127.0.0.1:8500",
        name: str | None = None,
        *,
        timeout: float = 120.0,
        retries: int = 3,
    ) -> None:
        if not 0 < timeout < 1e9:
            raise UserError(f"the timeout must be a positive number of seconds, not {timeout}")
        self.target, self.name, self.timeout, self.retries = target, name, timeout, retries
        self._signatures: dict[str, Signature] = {}
        options = {
            "grpc.enable_http_proxy": int(not _is_local(_host(target))),
            "grpc.max_receive_message_length": -1,
            "grpc.initial_reconnect_backoff_ms": 100,
            "grpc.max_reconnect_backoff_ms": 1000,
            "grpc.use_local_subchannel_pool": 1,
        }
        self._channel = grpc.insecure_channel(f"dns:///{target}", list(options.items()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def signatures(self) -> dict[str, Signature]:
        """Ask for the inputs and outputs of each signature of the version being served."""
        request = message_class("GetModelMetadataRequest")(metadata_field=["signature_def"])
        request.model_spec.name = self.name or DEFAULT_MODEL
        try:
            reply = self._call("GetModelMetadata", request)
        except ServerError as error:
            if self.name or not (served := _served_model(error.__cause__)):
                raise
            request.model_spec.name = served
            reply = self._call("GetModelMetadata", request)
        packed = message_class("SignatureDefMap").FromString(reply.metadata["signature_def"].value)
        self.name = request.model_spec.name
        self._signatures = read_signatures(packed.signature_def)
        return self._signatures

    def signature(self, name: str = DEFAULT_SIGNATURE) -> Signature:
        """One signature, asking the server only if it has not been seen."""
        known = self._signatures if name in self._signatures else self.signatures()
        if name not in known:
            raise UserError(f"model {self.name!r} has no signature {name!r}. {suggest(name, known)}")
        return known[name]

    def predict(self, inputs: Mapping[str, Any], signature: str = DEFAULT_SIGNATURE) -> dict[str, np.ndarray]:
        """Run one batch, given as a list or array for each input. Strings come back as str."""
        specs = self.signature(signature).inputs
        if not specs.keys() >= inputs.keys():  # A newer version may have other inputs.
            specs = self.signatures().get(signature, Signature({}, {})).inputs
        request = message_class("PredictRequest")()
        request.model_spec.name, request.model_spec.signature_name = self.name, signature
        for name, values in inputs.items():
            if name not in specs:
                raise UserError(f"signature {signature!r} has no input {name!r}. {suggest(name, specs)}")
            write_tensor(request.inputs[name], _as_array(name, values, specs[name]))
        outputs = self._call("Predict", request).outputs
        return {name: decode_strings(read_tensor(outputs[name])) for name in sorted(outputs)}

    def _call(self, method: str, request: Any) -> Any:
        send = self._channel.unary_unary(
            f"/{PREDICTION_SERVICE}/{method}",
            response_deserializer=message_class(f"{method}Response").FromString,
        )
        payload = request.SerializeToString()
        deadline, attempt = time.monotonic() + self.timeout, 0
        while True:
            try:
                return send(payload, timeout=deadline - time.monotonic())
            except grpc.RpcError as error:
                pause = FIRST_RETRY_SECONDS * 2**attempt * random.uniform(0.75, 1.25)
                attempt += 1
                may_retry = attempt <= self.retries and time.monotonic() + pause < deadline
                if error.code() not in _WORTH_RETRYING or not may_retry:
                    raise ServerError(self._explain(error, request.model_spec.name), error.code()) from error
                time.sleep(pause)

    def _explain(self, error: Any, name: str) -> str:
        code, details = error.code(), " ".join((error.details() or "").split())
        if code == grpc.StatusCode.UNAVAILABLE and re.search("failed to connect|resolv|DNS", details):
            return f"cannot reach a gRPC server at {self.target}. Is it running, and is that its gRPC port?"
        if code == grpc.StatusCode.DEADLINE_EXCEEDED:
            return f"{self.target} gave no answer within {self.timeout:g} seconds"
        if code == grpc.StatusCode.NOT_FOUND and "Servable not found" in details:
            served = _served_model(error)
            hint = f"It serves {served!r}." if served else "Give the name that the model is served under."
            return f"{self.target} is not serving a model named {name!r}. {hint}"
        return f"{self.target} answered {code.name}: {details}"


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
    # Objects, because numpy's own string types drop trailing NULs and pad every text to the longest.
    array = np.array(values, dtype=object)
    if not all(isinstance(item, str | bytes) for item in array.flat):
        raise UserError(f"input {name!r} needs texts, in rows of equal length")
    encoded = [item.encode("utf-8", "replace") if isinstance(item, str) else item for item in array.flat]
    return np.array(encoded, dtype=object).reshape(array.shape)
