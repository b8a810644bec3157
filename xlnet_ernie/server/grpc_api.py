"""PredictionService, ModelService, health and reflection on grpcio."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial, wraps
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from tensorflow_serving.apis import (
    model_service_pb2,
    model_service_pb2_grpc,
    prediction_service_pb2,
    prediction_service_pb2_grpc,
)
from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataResponse
from tensorflow_serving.apis.model_management_pb2 import ReloadConfigResponse
from tensorflow_serving.apis.model_pb2 import ModelSpec
from tensorflow_serving.apis.predict_pb2 import PredictRequest, PredictResponse

from xlnet_ernie.client.protocol import SERVED_MODEL_KEY
from xlnet_ernie.client.tensors import write_tensor
from xlnet_ernie.errors import UserError
from xlnet_ernie.server.addresses import address
from xlnet_ernie.server.arrivals import Arrivals
from xlnet_ernie.server.batching import Arrays
from xlnet_ernie.server.core import Core
from xlnet_ernie.server.health import GrpcHealth
from xlnet_ernie.server.inputs import claimed_bytes, read_inputs
from xlnet_ernie.server.limits import Limits
from xlnet_ernie.server.model import signature_name
from xlnet_ernie.server.room import REPLY_BYTES_PER_VALUE, SMALL_BYTES, Claim
from xlnet_ernie.server.shedding import Shedder
from xlnet_ernie.server.status import Refusal, as_refusal, invalid, unimplemented
from xlnet_ernie.server.tls import Tls
from xlnet_ernie.server.wire import check_counts
from xlnet_ernie.server.work import Answer

# Reflection finds a service only once its descriptor is imported, which the stubs do not do.
SERVICES = (
    prediction_service_pb2.DESCRIPTOR.services_by_name["PredictionService"].full_name,
    model_service_pb2.DESCRIPTOR.services_by_name["ModelService"].full_name,
)
# Threads beyond those that wait for the model, so that a full server still answers health and refuses.
SPARE_THREADS = 32
# grpcio reports "no deadline" as a huge number of seconds.
NO_DEADLINE = 1e8

T = TypeVar("T")
Method = Callable[[Any, Any, Any], Any]


def _with_status(method: Method) -> Method:
    @wraps(method)
    def answer(self: "Services", request: Any, context: Any) -> Any:
        try:
            return method(self, request, context)
        except Exception as error:
            refusal = as_refusal(error)
            code, message = refusal.code, str(refusal)
            del refusal  # Its traceback holds this frame, and that cycle would keep the request in memory.
        names = list(self.core.catalog.models)
        if code == grpc.StatusCode.NOT_FOUND and len(names) == 1 and self.core.ready:
            context.set_trailing_metadata([(SERVED_MODEL_KEY, names[0].encode())])
        return context.abort(code, message)

    return answer


def _parsed(message: bytes, limits: Limits) -> Any:
    try:
        if len(message) > SMALL_BYTES:
            check_counts(message, PredictRequest.DESCRIPTOR, limits)
        return PredictRequest.FromString(message)
    except DecodeError:
        raise Refusal(grpc.StatusCode.INTERNAL, "the message is not a PredictRequest") from None


class Services(
    prediction_service_pb2_grpc.PredictionServiceServicer, model_service_pb2_grpc.ModelServiceServicer
):
    def __init__(self, core: Core) -> None:
        self.core = core

    @_with_status
    def Predict(self, received: list[bytes], context: Any) -> bytes:
        """Takes and gives bytes, so that a large request is held once: as its message, then as arrays."""
        spec, claim, room = ModelSpec(), Claim(context.cancel), self.core.room
        with self.core.counted(spec, "GRPC"):
            if not context.add_callback(partial(room.release, claim)):
                raise CancelledError
            room.hold(claim, size := len(received[0]))
            answer = self._do(size, context, partial(self._queue, received, spec, claim, context))
            if not context.add_callback(answer.cancel):
                answer.cancel()
            outputs = answer.result()
            room.hold(claim, size := REPLY_BYTES_PER_VALUE * sum(array.size for array in outputs.values()))
            written = self._do(size, context, partial(self._write, spec, outputs))
            claim.waits_from = time.monotonic()
            return written

    def _do(self, size: int, context: Any, work: Callable[[], T]) -> T:
        if size <= SMALL_BYTES:
            return work()
        future = self.core.room.thread_for(size).submit(work)
        if not context.add_callback(future.cancel):
            future.cancel()
        return future.result()

    def _queue(self, received: list[bytes], spec: Any, claim: Claim, context: Any) -> Answer:
        """Fills in `spec`, for the reply."""
        core, size = self.core, len(received[0])
        request = _parsed(received.pop(), core.limits)
        spec.name = request.model_spec.name
        model, signature = core.model(request.model_spec), signature_name(request.model_spec)
        spec.signature_name, spec.version.value = signature, model.version
        claimed = min(claimed_bytes(request, core.limits), core.limits.request_bytes)
        core.room.hold(claim, max(size, claimed))

        def queue() -> Answer:
            inputs, left = read_inputs(request, model, signature, core.limits), context.time_remaining()
            timeout = left if left < NO_DEADLINE else None
            return core.predict(model, signature, inputs, list(request.output_filter), timeout)

        # A large message is in its thread already. A small one may claim a large shape.
        return queue() if size > SMALL_BYTES else self._do(claimed, context, queue)

    def _write(self, spec: Any, outputs: Arrays) -> bytes:
        reply = PredictResponse(model_spec=spec)
        for name, array in outputs.items():
            write_tensor(reply.outputs[name], array, self.core.options.tensor_content)
        return bytes(reply.SerializeToString())

    @_with_status
    def GetModelMetadata(self, request: Any, context: Any) -> Any:
        if set(request.metadata_field) != {"signature_def"}:
            raise invalid('metadata_field must be "signature_def"')
        version, signatures = self.core.metadata(request.model_spec)
        reply = GetModelMetadataResponse(model_spec={"name": request.model_spec.name})
        reply.model_spec.version.value = version
        reply.metadata["signature_def"].Pack(signatures)
        return reply

    @_with_status
    def GetModelStatus(self, request: Any, context: Any) -> Any:
        return self.core.status(request.model_spec)

    @_with_status
    def Classify(self, request: Any, context: Any) -> Any:
        raise unimplemented("Classify")

    @_with_status
    def Regress(self, request: Any, context: Any) -> Any:
        raise unimplemented("Regress")

    @_with_status
    def MultiInference(self, request: Any, context: Any) -> Any:
        raise unimplemented("MultiInference")

    @_with_status
    def HandleReloadConfigRequest(self, request: Any, context: Any) -> Any:
        self.core.reload(request.config)
        return ReloadConfigResponse(status={"error_code": "OK"})


class GrpcApi:
    """Listens from the moment it is made. With a UNIX socket, port 0 means no TCP port, as in stock."""

    def __init__(self, core: Core, host: str, port: int, tls: Tls | None) -> None:
        limits, unix_socket = core.limits, core.options.grpc_socket
        threads, services = limits.workers + limits.waiting + SPARE_THREADS, Services(core)
        self._threads = ThreadPoolExecutor(threads, "grpc")
        self._arrivals = Arrivals(core.room, threads - SPARE_THREADS // 2)
        options = {
            "grpc.so_reuseport": 0,  # With it, two servers would silently share one port.
            "grpc.max_receive_message_length": limits.request_bytes,
            "grpc.http2.bdp_probe": 0,  # With it, callers may send megabytes on each call before it is read.
            **core.options.grpc_arguments,
        }
        shedder = Shedder(core, self._arrivals, services.Predict)
        self._server = grpc.server(self._threads, interceptors=[shedder], options=list(options.items()))
        self._health = GrpcHealth(core, SERVICES)
        core.catalog.on_change = self._health.update
        prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(services, self._server)
        model_service_pb2_grpc.add_ModelServiceServicer_to_server(services, self._server)
        health_pb2_grpc.add_HealthServicer_to_server(self._health.servicer, self._server)
        names = (*SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME)
        reflection.enable_server_reflection(names, self._server)
        self.port = self._listen(address(host, port), tls) if port or not unix_socket else 0
        if unix_socket:
            self._listen(f"unix:{unix_socket}", tls)
        self._server.start()
        self._arrivals.start()

    def announce_stop(self) -> None:
        self._health.servicer.enter_graceful_shutdown()

    def stop(self, grace: float) -> threading.Event:
        """Refuse new calls, and cut open ones after `grace` seconds. The event is set when none is left."""
        self._arrivals.close()
        stopped: threading.Event = self._server.stop(grace)
        return stopped

    def _listen(self, where: str, tls: Tls | None) -> int:
        try:
            if tls:
                return int(self._server.add_secure_port(where, tls.grpc_credentials()))
            return int(self._server.add_insecure_port(where))
        except RuntimeError:
            raise UserError(f"cannot listen on {where}. Is the port in use?") from None
