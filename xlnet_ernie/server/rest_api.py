"""REST predict, status and metadata on aiohttp, in a thread of their own."""

import asyncio
import json
import logging
import re
import socket
import threading
from typing import Any
from urllib.parse import unquote

from aiohttp import web
from google.protobuf.json_format import MessageToDict
from grpc import StatusCode
from tensorflow_serving.apis.model_pb2 import ModelSpec

from xlnet_ernie.server.core import Core
from xlnet_ernie.server.rest_json import read_call, write_reply
from xlnet_ernie.server.status import as_refusal, invalid, unimplemented

_PATH = re.compile(
    r"/v1/models/(?P<name>[^/:]+)(?:/versions/(?P<version>[0-9]{1,18})|/labels/(?P<label>[^/:]+))?"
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
# aiohttp logs a malformed request by quoting it, and users' text stays out of the logs.
_SILENT = logging.Logger(__name__, logging.CRITICAL + 1)


class RestApi:
    """Answers on `listener` from the moment it is made."""

    def __init__(self, core: Core, listener: socket.socket, grace: float) -> None:
        self._core = core
        self.port: int = listener.getsockname()[1]
        app = web.Application(client_max_size=core.limits.request_bytes)
        app.router.add_route("*", "/{path:.*}", self._answer)
        self._runner = web.AppRunner(
            app, access_log=None, logger=_SILENT, handler_cancellation=True, shutdown_timeout=grace
        )
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="rest", daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(listener), self._loop).result()

    def stop(self) -> None:
        """Refuse new requests, and return when the open ones are answered or the grace has run out."""
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self, listener: socket.socket) -> None:
        await self._runner.setup()
        await web.SockSite(self._runner, listener, backlog=1024).start()

    async def _answer(self, request: web.Request) -> web.Response:
        try:
            return web.json_response(text=await self._route(request))
        except web.HTTPRequestEntityTooLarge:
            status, message = 413, f"the body is over the limit of {self._core.limits.request_bytes:,} bytes"
        except (web.RequestPayloadError, ConnectionError):
            status, message = 400, "the body is cut short, or is not encoded as its headers say"
        except Exception as error:
            refusal = as_refusal(error)
            status, message = _HTTP_CODES.get(refusal.code, 500), str(refusal)
        return web.json_response({"error": message}, status=status)

    async def _route(self, request: web.Request) -> str:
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
                return await self._predict(request, spec)
            case action:
                raise unimplemented(action[1:].capitalize())

    async def _predict(self, request: web.Request, spec: Any) -> str:
        limits = self._core.limits
        if (size := request.content_length or 0) > limits.request_bytes:
            raise web.HTTPRequestEntityTooLarge(limits.request_bytes, size)
        body = await request.read()
        model = self._core.model(spec)
        call = await asyncio.to_thread(read_call, body, model, limits)
        outputs = await asyncio.wrap_future(self._core.predict(model, call.signature, call.inputs))
        return await asyncio.to_thread(write_reply, outputs, call.by_row)


def _model_spec(path: re.Match[str]) -> Any:
    def text(part: str) -> str:
        return unquote(part.encode("utf-8", "replace"))

    spec = ModelSpec(name=text(path["name"]))
    if path["version"]:
        spec.version.value = int(path["version"])
    if path["label"]:
        spec.version_label = text(path["label"])
    return spec


def _as_json(message: Any) -> dict[str, Any]:
    return MessageToDict(message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True)
