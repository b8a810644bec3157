"""TensorFlow Serving's gRPC and REST APIs over any SavedModel. TensorFlow loads when a server starts."""

from xlnet_ernie.server.limits import Limits
from xlnet_ernie.server.server import Server

__all__ = ["Limits", "Server"]
