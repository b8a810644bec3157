"""Refusing gRPC calls while the queue is full, as cheaply as grpcio allows: overload is mostly refusals."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import grpc

from xlnet_ernie.client.protocol import PREDICTION_SERVICE
from xlnet_ernie.server.core import Core
from xlnet_ernie.server.work import FULL


class _InPlace(ThreadPoolExecutor):
    """Runs a call in the thread that submits it. grpcio accepts no other type of executor."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        done: Future[Any] = Future()
        done.set_result(function(*args, **kwargs))
        return done


class Shedder(grpc.ServerInterceptor):
    def __init__(self, core: Core) -> None:
        def refuse(_requests: object, context: Any) -> None:
            names = list(core.catalog.models)
            core.metrics.request(names[0] if len(names) == 1 else "", "GRPC", grpc.StatusCode.UNAVAILABLE, 0)
            context.abort(grpc.StatusCode.UNAVAILABLE, FULL)

        refuse.experimental_thread_pool = _InPlace()  # type: ignore[attr-defined]
        # To a handler of streams, grpcio hands a call without first waiting for its message.
        self._queue, self._refusal = core.queue, grpc.stream_unary_rpc_method_handler(refuse)

    def intercept_service(self, continuation: Callable[[Any], Any], details: Any) -> Any:
        if details.method == f"/{PREDICTION_SERVICE}/Predict" and not self._queue.has_room():
            return self._refusal
        return continuation(details)
