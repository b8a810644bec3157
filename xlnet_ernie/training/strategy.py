"""The strategy that fits this machine. Nothing here looks for a TPU or asks a cloud's metadata service."""

import logging
import os
import re
import signal
from pathlib import Path

import tensorflow as tf
from tensorflow.python.eager import context

from xlnet_ernie.errors import UserError
from xlnet_ernie.training.cluster import Cluster, find_cluster

log = logging.getLogger(__name__)

DEVICE_FILES = Path("/dev")
JOIN_SECONDS = 600  # for all workers to start
SILENCE_SECONDS = 20  # after which a worker counts as dead


def choose_strategy(tpu: str | None = None) -> tf.distribute.Strategy:
    """A TPU if one is named, else TF_CONFIG's workers, else every GPU. Call it before TensorFlow computes."""
    cluster = find_cluster()
    if tpu is not None:
        if cluster is not None:
            raise UserError("one process drives a whole TPU: unset TF_CONFIG, or leave out --tpu")
        return _connect(tpu)
    _warn_of_unusable_gpu()
    if cluster is not None:
        return _join(cluster)
    # There is one logical CPU, unless the program has asked for more.
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    if len(devices) > 1:
        return tf.distribute.MirroredStrategy([device.name for device in devices])
    return tf.distribute.get_strategy()


def gpu_names() -> list[str]:
    """Of those that TensorFlow can use."""
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return [each.get("device_name", "GPU") for each in details]


def _warn_of_unusable_gpu() -> None:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if any(DEVICE_FILES.glob("nvidia[0-9]*")) and not (hidden or tf.config.list_physical_devices("GPU")):
        log.warning(
            "This machine has a GPU that TensorFlow cannot use, so training is on the CPU. "
            "`pip install '.[gpu]'` brings CUDA. `xlnet-ernie --verbose doctor` shows the cause."
        )


def _connect(address: str) -> tf.distribute.Strategy:
    # The resolver takes anything else for a name, and asks the metadata service for its project and zone.
    if not re.fullmatch(r"local|grpc://[^\s/]+:\d+", address):
        raise UserError(f"a TPU's address is `local`, on a TPU VM, or grpc://HOST:PORT, not {address!r}")
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(address)
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
    except (tf.errors.OpError, RuntimeError, ValueError) as error:
        raise UserError(f"cannot use the TPU at {address}: {error}") from None
    return tf.distribute.TPUStrategy(resolver)


def _join(cluster: Cluster) -> tf.distribute.Strategy:
    # The strategy would set this service up itself, but it takes no time limits.
    context.context().configure_coordination_service(
        "standalone",
        service_leader=f"/job:{cluster.chief_job}/replica:0/task:0",
        cluster_register_timeout_in_ms=1000 * JOIN_SECONDS,
        heartbeat_timeout_in_ms=1000 * SILENCE_SECONDS,
    )
    handler = signal.getsignal(signal.SIGTERM)
    ways = tf.distribute.experimental.CommunicationImplementation
    way = ways.NCCL if gpu_names() else ways.AUTO  # AUTO would take GPUs' gradients through the hosts
    options = tf.distribute.experimental.CommunicationOptions(implementation=way)
    strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    signal.signal(signal.SIGTERM, handler)  # TensorFlow has put in one that only takes note
    return strategy
