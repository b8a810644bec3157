"""Replaying a version's recorded requests before it takes traffic."""

from pathlib import Path

import tensorflow as tf
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from xlnet_ernie.server.inputs import read_inputs
from xlnet_ernie.server.limits import Limits
from xlnet_ernie.server.model import Model, signature_name
from xlnet_ernie.server.status import invalid

WARMUP_FILE = Path("assets.extra", "tf_serving_warmup_requests")
MAX_RECORDS = 1000
FRAMING_BYTES = 16  # A TFRecord's length and two checksums.
_UNSERVED_LOGS = ("classify_log", "regress_log", "multi_inference_log")
# The file is the model's own, so the limits on callers do not bind it.
_LIMITS = Limits(request_bytes=2**31 - 1, rows=2**31 - 1)


def warm_up(model: Model, folder: Path) -> int:
    """Return the number of requests replayed. As in the stock server, any fault in the file raises."""
    path = (folder / WARMUP_FILE).absolute()
    if not path.exists():
        return 0
    with tf.device("CPU"):
        records = list(tf.data.TFRecordDataset([str(path)]).take(MAX_RECORDS + 1).as_numpy_iterator())
    if len(records) > MAX_RECORDS:
        raise invalid(f"the warm-up file has more than {MAX_RECORDS:,} records")
    # The reader takes a record that is cut short for the end of the file.
    if sum(len(record) + FRAMING_BYTES for record in records) != path.stat().st_size:
        raise invalid("the warm-up file is cut short")
    replayed = 0
    for record in map(PredictionLog.FromString, records):
        kind = record.WhichOneof("log_type")
        if kind in _UNSERVED_LOGS:
            continue
        if kind != "predict_log":
            raise invalid(f"the warm-up file has a record of an unsupported kind: {kind}")
        request = record.predict_log.request
        signature = signature_name(request.model_spec)
        inputs = read_inputs(request, model, signature, _LIMITS)
        model.check(signature, inputs, request.output_filter)
        model.run(signature, inputs, request.output_filter)
        replayed += 1
    return replayed
