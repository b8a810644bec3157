"""REST predict, status and metadata, with health and metrics beside them."""

import asyncio
import json
import math
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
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
from xlnet_ernie.server.model import Model
from xlnet_ernie.server.rest_json import NOT_AS_ENCODED, Call, inflate, read_call, write_reply
from xlnet_ernie.server.room import MEDIUM_BYTES, REPLY_BYTES_PER_VALUE, Claim
from xlnet_ernie.server.status import FULL, Refusal, as_refusal, invalid, unimplemented
from xlnet_ernie.server.work import Answer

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
REPLY_PIECE_BYTES = 64 * 1024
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
        self._held = 0  # predict requests that have arrived, and are not yet answered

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
            reply = "{}" if is_preflight else await self._route(request)
            body = reply.encode() if isinstance(reply, str) else reply
            return web.Response(body=body, headers=headers, content_type="application/json", charset="utf-8")
        except Exception as error:
            status, message = _failure(as_refusal(error))
        return web.json_response({"error": message}, status=status, headers=headers)

    async def _route(self, request: web.BaseRequest) -> str | bytearray:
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

    async def _predict(self, request: web.BaseRequest, spec: Any) -> bytearray:
        core = self._core
        if core.stopping:
            raise Refusal(StatusCode.UNAVAILABLE, "the server is stopping")
        seconds, claim = core.options.rest_timeout_seconds or None, self._claim(request)
        answer: Answer | None = None
        places = 0
        try:
            async with asyncio.timeout(seconds):
                body = await self._read(request, claim)
                if self._held >= core.limits.workers + core.limits.waiting:
                    raise Refusal(StatusCode.UNAVAILABLE, FULL)
                self._held += (places := 1)
                model = core.model(spec)
                call = await self._parse(request, body, model, claim)
                del body
                timeout, by_row = seconds and seconds + QUEUE_MARGIN_SECONDS, call.by_row
                answer = core.predict(model, call.signature, call.inputs, (), timeout)
                del call
                outputs = await asyncio.wrap_future(answer)
        except TimeoutError:
            if answer is not None and answer.cancel() and not answer.has_begun:
                problem = f"the request waited in the queue for the whole timeout of {seconds:g} seconds"
                raise Refusal(StatusCode.RESOURCE_EXHAUSTED, problem) from None
            raise Refusal(StatusCode.DEADLINE_EXCEEDED, f"no answer within {seconds:g} seconds") from None
        finally:
            self._held -= places
        return await self._write(outputs, by_row, claim)

    def _claim(self, request: web.BaseRequest) -> Claim:
        """It lasts as long as the request's task, which ends when the reply has been sent."""
        transport, task = request.transport, asyncio.current_task()
        if transport is None or task is None:
            raise invalid(NOT_AS_ENCODED)
        claim = Claim(partial(task.get_loop().call_soon_threadsafe, transport.abort))
        task.add_done_callback(lambda _: self._core.room.release(claim))
        return claim

    async def _read(self, request: web.BaseRequest, claim: Claim) -> bytearray:
        most, body = self._core.limits.request_bytes, bytearray()
        if (request.content_length or 0) > most:
            raise _TooLarge(most)
        claim.waits_from = time.monotonic()
        try:
            async for chunk in request.content.iter_any():
                if len(body) + len(chunk) > most:
                    raise _TooLarge(most)
                self._core.room.hold(claim, len(body) + len(chunk))
                body += chunk
        except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
            raise invalid(NOT_AS_ENCODED) from None
        claim.waits_from = math.inf
        return body

    async def _parse(self, request: web.BaseRequest, body: bytearray, model: Model, claim: Claim) -> Call:
        """A compressed body's size is not known, so it is tried as small, as medium, and then as large."""
        limits, encoding = self._core.limits, request.headers.get("Content-Encoding", "").lower()
        if encoding in ("", "identity"):
            return await self._do(len(body), read_call, body, model, limits)
        if encoding not in ("gzip", "deflate"):
            raise invalid("the body's Content-Encoding must be gzip or deflate")

        def read(most: int) -> Call | None:
            if (content := inflate(body, min(most, limits.request_bytes))) is None:
                return None
            self._core.room.hold(claim, len(content))
            return read_call(content, model, limits)

        for most in (SMALL_BODY_BYTES, MEDIUM_BYTES, limits.request_bytes):
            if len(body) <= most and (call := await self._do(most, read, most)):
                return call
        raise _TooLarge(limits.request_bytes)

    async def _write(self, outputs: Arrays, by_row: bool, claim: Claim) -> bytearray:
        values, pieces = sum(array.size for array in outputs.values()), write_reply(outputs, by_row)
        if values <= SMALL_REPLY_VALUES:
            reply = bytearray("".join(pieces).encode())
        else:
            self._core.room.hold(claim, values * REPLY_BYTES_PER_VALUE)
            reply = bytearray()
            while some := await self._do(MEDIUM_BYTES, _some_of, pieces):
                reply += some
                if len(some) < REPLY_PIECE_BYTES:
                    break
        claim.waits_from = time.monotonic()
        return reply

    async def _do(self, size: int, work: Callable[..., T], *arguments: Any) -> T:
        if size <= SMALL_BODY_BYTES:
            return work(*arguments)
        return await asyncio.wrap_future(self._core.room.thread_for(size).submit(work, *arguments))


def _some_of(pieces: Iterator[str]) -> bytearray:
    some = bytearray()
    for piece in pieces:
        some += piece.encode()
        if len(some) >= REPLY_PIECE_BYTES:
            break
    return some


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
