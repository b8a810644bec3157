"""Which gRPC messages are read, and how.

While the queue is full, calls are refused as cheaply as grpcio allows: overload is mostly refusals. And
grpcio parses no large message, as it would do so in the one thread that serves every call.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from xlnet_ernie.client.protocol import PREDICTION_SERVICE
from xlnet_ernie.server.arrivals import Arrivals
from xlnet_ernie.server.core import Core
from xlnet_ernie.server.room import MEDIUM_BYTES
from xlnet_ernie.server.status import FULL


class _InPlace(ThreadPoolExecutor):
    """Runs a call in the thread that submits it. grpcio accepts no other type of executor."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        done: Future[Any] = Future()
        done.set_result(function(*args, **kwargs))
        return done


class Shedder(grpc.ServerInterceptor):
    def __init__(self, core: Core, arrivals: Arrivals, predict: Callable[[list[bytes], Any], bytes]) -> None:
        def refuse(_requests: object, context: Any) -> None:
            names = list(core.catalog.models)
            core.metrics.request(names[0] if len(names) == 1 else "", "GRPC", grpc.StatusCode.UNAVAILABLE, 0)
            context.abort(grpc.StatusCode.UNAVAILABLE, FULL)

        refuse.experimental_thread_pool = _InPlace()  # type: ignore[attr-defined]
        # To a handler of streams, grpcio hands a call without first waiting for its message.
        self._queue, self._refusal = core.queue, grpc.stream_unary_rpc_method_handler(refuse)
        self._arrivals = arrivals
        self._predict = self._receiving(predict)

    def intercept_service(self, continuation: Callable[[Any], Any], details: Any) -> Any:
        if details.method == f"/{PREDICTION_SERVICE}/Predict":
            return self._predict if self._queue.has_room() else self._refusal
        if (handler := continuation(details)) is None:
            return None
        if handler.unary_unary:
            return self._receiving(partial(_answer_small, handler))
        return handler._replace(request_deserializer=partial(_if_small, handler.request_deserializer))

    def _receiving(self, answer: Callable[[list[bytes], Any], bytes]) -> Any:
        def receive(messages: Iterator[bytes], context: Any) -> bytes:
            with self._arrivals.receiving(messages, context) as received:
                return answer(received, context)

        return grpc.stream_unary_rpc_method_handler(receive)


def _answer_small(handler: Any, received: list[bytes], context: Any) -> Any:
    if len(received[0]) > MEDIUM_BYTES:
        context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, f"only Predict takes over {MEDIUM_BYTES:,} bytes")
    try:
        request = handler.request_deserializer(received.pop())
    except DecodeError:
        context.abort(grpc.StatusCode.INTERNAL, "the message cannot be parsed")
    return handler.response_serializer(handler.unary_unary(request, context))


def _if_small(parse: Callable[[bytes], Any], message: bytes) -> Any:
    """grpcio ends the call on None."""
    return parse(message) if len(message) <= MEDIUM_BYTES else None
