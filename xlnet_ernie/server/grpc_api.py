"""PredictionService, ModelService, health and reflection on grpcio."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import wraps
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from tensorflow_serving.apis import (
    model_service_pb2,
    model_service_pb2_grpc,
    prediction_service_pb2,
    prediction_service_pb2_grpc,
)
from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataResponse
from tensorflow_serving.apis.predict_pb2 import PredictResponse

from xlnet_ernie.client.protocol import SERVED_MODEL_KEY
from xlnet_ernie.client.tensors import write_tensor
from xlnet_ernie.errors import UserError
from xlnet_ernie.server.addresses import address
from xlnet_ernie.server.core import Core
from xlnet_ernie.server.inputs import read_inputs
from xlnet_ernie.server.model import signature_name
from xlnet_ernie.server.status import Refusal, as_refusal, invalid, unimplemented

# Reflection finds a service only once its descriptor is imported, which the stubs do not do.
SERVICES = (
    prediction_service_pb2.DESCRIPTOR.services_by_name["PredictionService"].full_name,
    model_service_pb2.DESCRIPTOR.services_by_name["ModelService"].full_name,
)
# The whole server, the full names, and the bare names that the stock server reports.
HEALTH_NAMES = ("", *SERVICES, "PredictionService", "ModelService")
# Threads beyond those that wait for the model, so that a full server still answers health and refuses.
SPARE_THREADS = 32
# grpcio reports "no deadline" as a huge number of seconds.
NO_DEADLINE = 1e8

Method = Callable[[Any, Any, Any], Any]


def _with_status(method: Method) -> Method:
    @wraps(method)
    def answer(self: "Services", request: Any, context: Any) -> Any:
        try:
            return method(self, request, context)
        except CancelledError:
            refusal = Refusal(grpc.StatusCode.CANCELLED, "the call was cancelled")
        except Exception as error:
            refusal = as_refusal(error)
        names = list(self.core.models)
        if refusal.code == grpc.StatusCode.NOT_FOUND and len(names) == 1 and self.core.ready:
            context.set_trailing_metadata([(SERVED_MODEL_KEY, names[0].encode())])
        return context.abort(refusal.code, str(refusal))

    return answer


class Services(
    prediction_service_pb2_grpc.PredictionServiceServicer, model_service_pb2_grpc.ModelServiceServicer
):
    def __init__(self, core: Core) -> None:
        self.core = core

    @_with_status
    def Predict(self, request: Any, context: Any) -> Any:
        model, signature = self.core.model(request.model_spec), signature_name(request.model_spec)
        inputs = read_inputs(request, model, signature, self.core.limits)
        timeout = context.time_remaining()
        future = self.core.predict(
            model, signature, inputs, list(request.output_filter), timeout if timeout < NO_DEADLINE else None
        )
        if not context.add_callback(future.cancel):
            future.cancel()
        reply = PredictResponse(model_spec={"name": request.model_spec.name, "signature_name": signature})
        reply.model_spec.version.value = model.version
        for name, array in future.result().items():
            write_tensor(reply.outputs[name], array)
        return reply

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
        raise Refusal(grpc.StatusCode.UNIMPLEMENTED, "this server's models cannot be changed over gRPC")


class GrpcApi:
    """Listens from the moment it is made."""

    def __init__(self, core: Core, host: str, port: int) -> None:
        limits = core.limits
        self._threads = ThreadPoolExecutor(limits.workers + limits.waiting + SPARE_THREADS, "grpc")
        options = {
            "grpc.so_reuseport": 0,  # With it, two servers would silently share one port.
            "grpc.max_receive_message_length": limits.request_bytes,
        }
        self._server = grpc.server(self._threads, options=list(options.items()))
        self._health, self._ready = health.HealthServicer(), False
        services = Services(core)
        prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(services, self._server)
        model_service_pb2_grpc.add_ModelServiceServicer_to_server(services, self._server)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        names = (*SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME)
        reflection.enable_server_reflection(names, self._server)
        try:
            self.port: int = self._server.add_insecure_port(address(host, port))
        except RuntimeError:
            raise UserError(f"cannot listen on {address(host, port)}. Is the port in use?") from None
        self.set_ready(True)
        self._server.start()

    def set_ready(self, ready: bool) -> None:
        if ready != self._ready:
            self._ready, reply = ready, health_pb2.HealthCheckResponse
            for name in HEALTH_NAMES:
                self._health.set(name, reply.SERVING if ready else reply.NOT_SERVING)

    def stop(self, grace: float) -> threading.Event:
        """Refuse new calls, and cut open ones after `grace` seconds. The event is set when none is left."""
        self._health.enter_graceful_shutdown()
        stopped: threading.Event = self._server.stop(grace)
        return stopped
