"""TensorFlow Serving's gRPC and REST APIs over any SavedModel. TensorFlow loads when a server starts."""

from xlnet_ernie.server.batching import Batching
from xlnet_ernie.server.limits import Limits
from xlnet_ernie.server.options import Options
from xlnet_ernie.server.server import Server
from xlnet_ernie.server.tls import Tls

__all__ = ["Batching", "Limits", "Options", "Server", "Tls"]
