"""A PredictRequest's inputs as arrays."""

from typing import Any

from tensorflow.core.framework.types_pb2 import DT_STRING

from xlnet_ernie.client.tensors import MAX_RANK, declared_bytes, read_tensor
from xlnet_ernie.errors import UserError
from xlnet_ernie.server.limits import Limits
from xlnet_ernie.server.model import Arrays, Model
from xlnet_ernie.server.status import invalid


def claimed_bytes(request: Any, limits: Limits) -> int:
    """What the inputs' shapes claim, leaving out those that `read_inputs` refuses for it."""
    return sum(size for size in map(declared_bytes, request.inputs.values()) if size <= limits.request_bytes)


def read_inputs(request: Any, model: Model, signature: str, limits: Limits) -> Arrays:
    """Names and declared shapes are checked before anything is allocated."""
    model.signature(signature)
    tensors = {**model.signature_defs[signature].defaults, **request.inputs}
    model.check_input_names(signature, tensors)
    if len(tensors) > 1 and claimed_bytes(request, limits) > limits.request_bytes:
        raise invalid(f"the inputs' shapes need more than the limit of {limits.request_bytes:,} bytes")
    arrays = {}
    for name, tensor in tensors.items():
        shape = [dim.size for dim in tensor.tensor_shape.dim[:MAX_RANK]]
        limits.check_shape(name, shape, is_text=tensor.dtype == DT_STRING)
        try:
            arrays[name] = read_tensor(tensor, limits.request_bytes)
        except UserError as error:
            raise invalid(f"input {name!r}: {error}") from None
    return arrays
