"""REST predict, status and metadata, with health and metrics beside them."""

import asyncio
import json
import re
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AsyncExitStack
from typing import Any, TypeVar
from urllib.parse import unquote

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError
from google.protobuf.json_format import MessageToDict
from grpc import StatusCode
from tensorflow_serving.apis.model_pb2 import ModelSpec

from xlnet_ernie.server.batching import Arrays
from xlnet_ernie.server.core import Core
from xlnet_ernie.server.health import HEALTH_PATHS, answer_health
from xlnet_ernie.server.metrics import CONTENT_TYPE
from xlnet_ernie.server.rest_json import read_call, write_reply
from xlnet_ernie.server.status import Refusal, as_refusal, invalid, unimplemented
from xlnet_ernie.server.work import FULL, LARGEST_REQUESTS_HELD

T = TypeVar("T")
_PATH = re.compile(
    r"/v1/models/(?P<name>[^/:]+)(?:/versions/(?P<version>[0-9]{1,19})|/labels/(?P<label>[^/:]+))?"
    r"(?P<action>/metadata|:predict|:classify|:regress|)"
)
_HTTP_CODES = {
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.FAILED_PRECONDITION: 400,
    StatusCode.OUT_OF_RANGE: 400,
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.ABORTED: 409,
    StatusCode.ALREADY_EXISTS: 409,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.CANCELLED: 499,
    StatusCode.UNIMPLEMENTED: 501,
    StatusCode.UNAVAILABLE: 503,
    StatusCode.DEADLINE_EXCEEDED: 504,
}
_CORS = {
    "Access-Control-Allow-Origin": "*",
    "Access-Control-Allow-Methods": "POST, GET",
    "Access-Control-Allow-Headers": "Content-Type",
}
# Up to these sizes, reading or writing JSON costs less than handing the work to another thread.
SMALL_BODY_BYTES = 16 * 1024
SMALL_REPLY_VALUES = 256
# The timer here should fire before the queue's own, as only this one tells waiting from running.
QUEUE_MARGIN_SECONDS = 0.1


class _TooLarge(Refusal):
    """The only RESOURCE_EXHAUSTED that is not a 429, since trying again cannot help."""

    def __init__(self, limit: int) -> None:
        super().__init__(StatusCode.RESOURCE_EXHAUSTED, f"the body is over the limit of {limit:,} bytes")


class RestApi:
    """For one event loop."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._held = self._held_bytes = 0  # of predict requests that are not yet answered

    async def answer(self, request: web.BaseRequest) -> web.Response:
        options = self._core.options
        if request.path in HEALTH_PATHS:
            return await answer_health(self._core, request)
        if request.path == options.metrics_path and request.method == "GET":
            text = await asyncio.to_thread(self._core.metrics.text)
            return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE})
        headers = _CORS if options.cors else None
        try:
            is_preflight = options.cors and request.method == "OPTIONS" and "Origin" in request.headers
            return web.json_response(
                text="{}" if is_preflight else await self._route(request), headers=headers
            )
        except Exception as error:
            status, message = _failure(as_refusal(error))
        return web.json_response({"error": message}, status=status, headers=headers)

    async def _route(self, request: web.BaseRequest) -> str:
        if not request.path.startswith("/v1/"):
            raise Refusal(StatusCode.NOT_FOUND, "Nothing is here. Models are under /v1/models/NAME.")
        path = _PATH.fullmatch(request.rel_url.raw_path)
        if not path or request.method != ("POST" if path["action"].startswith(":") else "GET"):
            raise invalid(
                "Malformed request. Use GET /v1/models/NAME, GET /v1/models/NAME/metadata "
                "or POST /v1/models/NAME:predict."
            )
        spec = _model_spec(path)
        match path["action"]:
            case "":
                return json.dumps(_as_json(self._core.status(spec)))
            case "/metadata":
                version, signatures = self._core.metadata(spec)
                resolved = {"name": spec.name, "signature_name": "", "version": str(version)}
                metadata = {"signature_def": _as_json(signatures)}
                return json.dumps({"model_spec": resolved, "metadata": metadata})
            case ":predict":
                with self._core.counted(spec, "REST"):
                    return await self._predict(request, spec)
            case action:
                raise unimplemented(action[1:].capitalize())

    async def _predict(self, request: web.BaseRequest, spec: Any) -> str:
        core = self._core
        if core.stopping:
            raise Refusal(StatusCode.UNAVAILABLE, "the server is stopping")
        seconds = core.options.rest_timeout_seconds or None
        future: Future[Arrays] | None = None
        try:
            async with asyncio.timeout(seconds), AsyncExitStack() as held:
                body = await self._read(request, held)
                model = core.model(spec)
                call = await _do(len(body) <= SMALL_BODY_BYTES, read_call, body, model, core.limits)
                timeout = seconds and seconds + QUEUE_MARGIN_SECONDS
                future = core.predict(model, call.signature, call.inputs, (), timeout)
                outputs = await asyncio.wrap_future(future)
        except TimeoutError:
            if future is not None and future.cancel():
                problem = f"the request waited in the queue for the whole timeout of {seconds:g} seconds"
                raise Refusal(StatusCode.RESOURCE_EXHAUSTED, problem) from None
            raise Refusal(StatusCode.DEADLINE_EXCEEDED, f"no answer within {seconds:g} seconds") from None
        is_small = sum(array.size for array in outputs.values()) <= SMALL_REPLY_VALUES
        return await _do(is_small, write_reply, outputs, call.by_row)

    async def _read(self, request: web.BaseRequest, held: AsyncExitStack) -> bytes:
        """Bodies that arrive or wait to be parsed are a queue too, so they count until `held` closes."""
        limits, body = self._core.limits, bytearray()
        if (request.content_length or 0) > limits.request_bytes:
            raise _TooLarge(limits.request_bytes)
        size = places = 0
        held.callback(lambda: self._hold(-size, -places))
        try:
            async for chunk in request.content.iter_any():
                size += len(chunk)
                self._hold(len(chunk), 0)
                if size > limits.request_bytes:
                    raise _TooLarge(limits.request_bytes)
                if self._held_bytes > LARGEST_REQUESTS_HELD * limits.request_bytes:
                    raise Refusal(StatusCode.UNAVAILABLE, FULL)
                body += chunk
        except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
            raise invalid("the body is cut short, or is not encoded as its headers say") from None
        if self._held >= limits.workers + limits.waiting:
            raise Refusal(StatusCode.UNAVAILABLE, FULL)
        places = 1
        self._hold(0, places)
        return bytes(body)

    def _hold(self, size: int, places: int) -> None:
        self._held_bytes += size
        self._held += places


async def _do(is_small: bool, work: Callable[..., T], *arguments: Any) -> T:
    return work(*arguments) if is_small else await asyncio.to_thread(work, *arguments)


def _failure(refusal: Refusal) -> tuple[int, str]:
    return 413 if isinstance(refusal, _TooLarge) else _HTTP_CODES.get(refusal.code, 500), str(refusal)


def _model_spec(path: re.Match[str]) -> Any:
    def text(part: str) -> str:
        return unquote(part.encode("utf-8", "replace"))

    spec = ModelSpec(name=text(path["name"]))
    if path["version"]:
        if int(path["version"]) >= 2**63:
            raise invalid("the version does not fit an int64")
        spec.version.value = int(path["version"])
    if path["label"]:
        spec.version_label = text(path["label"])
    return spec


def _as_json(message: Any) -> dict[str, Any]:
    return MessageToDict(message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True)
