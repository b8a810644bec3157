"""PredictionService, ModelService, health and reflection on grpcio."""

import json
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial, wraps
from typing import Any, TypeVar

import grpc
from google.protobuf.wrappers_pb2 import StringValue
from grpc_health.v1 import health, health_pb2_grpc
from grpc_health.v1.health_pb2 import HealthCheckResponse
from grpc_reflection.v1alpha import reflection
from tensorflow_serving.apis import (
    model_service_pb2,
    model_service_pb2_grpc,
    prediction_service_pb2,
    prediction_service_pb2_grpc,
)
from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataResponse, SignatureDefMap
from tensorflow_serving.apis.model_management_pb2 import ReloadConfigResponse
from tensorflow_serving.apis.model_pb2 import ModelSpec
from tensorflow_serving.apis.predict_pb2 import PredictResponse

from xlnet_ernie.client.protocol import DESCRIPTION_FIELD, SERVED_MODEL_KEY
from xlnet_ernie.client.tensors import write_tensor
from xlnet_ernie.errors import UserError
from xlnet_ernie.server.batching import Arrays
from xlnet_ernie.server.certificates import Certificates
from xlnet_ernie.server.core import ServerCore
from xlnet_ernie.server.grpc_admission import Admission, ReceiveWatchdog, parse_predict
from xlnet_ernie.server.memory import REPLY_BYTES_PER_VALUE, SMALL_BYTES, Reservation
from xlnet_ernie.server.model import claimed_bytes, read_inputs, signature_name
from xlnet_ernie.server.scheduler import PredictFuture
from xlnet_ernie.server.status import as_request_error, invalid, unimplemented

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
    """Turns what the method raises into the call's status."""

    @wraps(method)
    def answer(self: "Services", request: Any, context: Any) -> Any:
        try:
            return method(self, request, context)
        except Exception as error:
            failure = as_request_error(error)
            code, message = failure.code, str(failure)
            del failure  # Its traceback holds this frame, and that cycle would keep the request in memory.
        if code == grpc.StatusCode.NOT_FOUND and (name := self.core.only_name) and self.core.ready:
            context.set_trailing_metadata([(SERVED_MODEL_KEY, name.encode())])
        return context.abort(code, message)

    return answer


class Services(
    prediction_service_pb2_grpc.PredictionServiceServicer, model_service_pb2_grpc.ModelServiceServicer
):
    """A method for each call, under the name that its .proto file gives it."""

    def __init__(self, core: ServerCore) -> None:
        self.core = core

    @_with_status
    def Predict(self, received: list[bytes], context: Any) -> bytes:
        """Takes and gives bytes, so that a large request is held once: as its message, then as arrays."""
        spec, reservation, memory = ModelSpec(), Reservation(context.cancel), self.core.memory
        with self.core.counted(spec, "GRPC"):
            if not context.add_callback(partial(memory.release, reservation)):
                raise CancelledError
            memory.reserve(reservation, size := len(received[0]))
            future = self._offload(size, context, partial(self._submit, received, spec, reservation, context))
            if not context.add_callback(future.cancel):
                future.cancel()
            outputs = future.result()
            size = REPLY_BYTES_PER_VALUE * sum(array.size for array in outputs.values())
            memory.reserve(reservation, size)
            written = self._offload(size, context, partial(self._write, spec, outputs))
            reservation.waits_from = time.monotonic()
            return written

    def _offload(self, size: int, context: Any, job: Callable[[], T]) -> T:
        """Run a job on `size` bytes: here if that is small, or else in the thread for that size."""
        if size <= SMALL_BYTES:
            return job()
        future = self.core.memory.thread_for(size).submit(job)
        if not context.add_callback(future.cancel):
            future.cancel()
        return future.result()

    def _submit(
        self, received: list[bytes], spec: Any, reservation: Reservation, context: Any
    ) -> PredictFuture:
        """Fills in `spec`, for the reply."""
        core, size = self.core, len(received[0])
        request = parse_predict(received.pop(), core.limits)
        spec.name = request.model_spec.name
        model, signature = core.model(request.model_spec), signature_name(request.model_spec)
        spec.signature_name, spec.version.value = signature, model.version
        claimed = min(claimed_bytes(request, core.limits), core.limits.request_bytes)
        core.memory.reserve(reservation, max(size, claimed))

        def submit() -> PredictFuture:
            inputs, left = read_inputs(request, model, signature, core.limits), context.time_remaining()
            timeout = left if left < NO_DEADLINE else None
            has_own_thread = max(size, claimed) <= SMALL_BYTES
            return core.predict(
                model, signature, inputs, list(request.output_filter), timeout, has_own_thread
            )

        # A large message is in its thread already. A small one may claim a large shape.
        return submit() if size > SMALL_BYTES else self._offload(claimed, context, submit)

    def _write(self, spec: Any, outputs: Arrays) -> bytes:
        reply = PredictResponse(model_spec=spec)
        for name, array in outputs.items():
            write_tensor(reply.outputs[name], array, self.core.options.tensor_content)
        return bytes(reply.SerializeToString())

    @_with_status
    def GetModelMetadata(self, request: Any, context: Any) -> Any:
        wanted = set(request.metadata_field)
        if not wanted or wanted - {"signature_def", DESCRIPTION_FIELD}:
            raise invalid(f'metadata_field must be "signature_def" or "{DESCRIPTION_FIELD}"')
        model = self.core.model(request.model_spec)
        reply = GetModelMetadataResponse(model_spec={"name": request.model_spec.name})
        reply.model_spec.version.value = model.version
        if "signature_def" in wanted:
            reply.metadata["signature_def"].Pack(SignatureDefMap(signature_def=model.signature_defs))
        if DESCRIPTION_FIELD in wanted:  # As JSON text, since a Struct would turn integers into floats.
            reply.metadata[DESCRIPTION_FIELD].Pack(StringValue(value=json.dumps(model.description)))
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


class GrpcHealth:
    """The whole server goes by the empty name and by its services', and each model by its own."""

    def __init__(self, core: ServerCore) -> None:
        self.servicer, self._core = health.HealthServicer(), core
        # The stock server reports the bare names.
        self._whole = ["", *(name for full in SERVICES for name in (full, full.rpartition(".")[2]))]
        self._reported: dict[str, bool] = {}
        self.update()

    def update(self) -> None:
        states = dict.fromkeys(self._reported, False)
        states |= {name: bool(versions.loaded) for name, versions in self._core.manager.models.items()}
        states |= dict.fromkeys(self._whole, self._core.manager.ready)
        for name, ready in states.items() - self._reported.items():
            self.servicer.set(name, HealthCheckResponse.SERVING if ready else HealthCheckResponse.NOT_SERVING)
        self._reported = states


class GrpcApi:
    """Listens from the moment it is made. With a UNIX socket, it needs no TCP `address`."""

    def __init__(self, core: ServerCore, address: str | None, tls: Certificates | None) -> None:
        limits, unix_socket = core.limits, core.options.grpc_socket
        threads, services = limits.workers + limits.waiting + SPARE_THREADS, Services(core)
        self._threads = ThreadPoolExecutor(threads, "grpc")
        self._watchdog = ReceiveWatchdog(core.memory, threads - SPARE_THREADS // 2)
        options = {
            "grpc.so_reuseport": 0,  # With it, two servers would silently share one port.
            "grpc.max_receive_message_length": limits.request_bytes,
            "grpc.http2.bdp_probe": 0,  # With it, callers may send megabytes on each call before it is read.
            **core.options.grpc_arguments,
        }
        admission = Admission(core, self._watchdog, services.Predict)
        self._server = grpc.server(self._threads, interceptors=[admission], options=list(options.items()))
        self._health = GrpcHealth(core)
        core.manager.on_change = self._health.update
        prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(services, self._server)
        model_service_pb2_grpc.add_ModelServiceServicer_to_server(services, self._server)
        health_pb2_grpc.add_HealthServicer_to_server(self._health.servicer, self._server)
        names = (*SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME)
        reflection.enable_server_reflection(names, self._server)
        self.port = self._listen(address, tls) if address else 0
        if unix_socket:
            self._listen(f"unix:{unix_socket}", tls)
        self._server.start()
        self._watchdog.start()

    def announce_stop(self) -> None:
        self._health.servicer.enter_graceful_shutdown()

    def stop(self, grace: float) -> threading.Event:
        """Refuse new calls, and cut open ones after `grace` seconds. The event is set when none is left."""
        self._watchdog.close()
        stopped: threading.Event = self._server.stop(grace)
        return stopped

    def _listen(self, where: str, tls: Certificates | None) -> int:
        try:
            if tls:
                return int(self._server.add_secure_port(where, tls.grpc_credentials()))
            return int(self._server.add_insecure_port(where))
        except RuntimeError:
            raise UserError(f"cannot listen on {where}. Is the port in use?") from None
