"""TensorFlow Serving's messages and names.

The classes in tensorflow-serving-api import TensorFlow. These are built from the same descriptors in a
private pool, so they need only protobuf, and both sets can live in one process.
"""

import base64
import zlib
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from xlnet_ernie.client.descriptors import PACKED

DEFAULT_MODEL = "default"
DEFAULT_SIGNATURE = "serving_default"
PREDICTION_SERVICE = "tensorflow.serving.PredictionService"

# Trailing metadata on our server's NOT_FOUND: the name of its only model. Stock clients ignore it.
SERVED_MODEL_KEY = "served-model-bin"

FILES = descriptor_pb2.FileDescriptorSet.FromString(zlib.decompress(base64.b64decode(PACKED)))
_pool = descriptor_pool.DescriptorPool()
for _file in FILES.file:
    _pool.Add(_file)


def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"tensorflow.serving.{name}"))
