"""Runs where only the stock server's libraries are installed.

stock_side.py ops             prints xlnet_ernie/exporting/stock_ops.txt
stock_side.py run JOB RESULT  loads exports in graph mode, replays their warm-up files, and runs requests
"""

import pickle
import sys
from collections import defaultdict
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import tensorflow as tf
from tensorflow.core.framework.types_pb2 import DataType
from tensorflow.python.framework import kernels, op_def_registry
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

# The wheel holds a library for each of the 23 that the server's `ops_lib` target links.
TEXT_LIBRARIES = 23
UNUSABLE = ("PyFunc", "Xla", "TPU")
# Ops for TensorFlow's own tests and passes are in the wheel too. Found before the text ops join them.
INTERNAL = {kernel.op for kernel in kernels.get_all_registered_kernels().kernel} - set(dir(tf.raw_ops))
tensorflow_text = import_module("tensorflow_text")


def print_ops():
    by_op = defaultdict(list)
    for kernel in kernels.get_all_registered_kernels().kernel:
        usable = kernel.op not in INTERNAL and not any(part in kernel.op for part in UNUSABLE)
        if usable and kernel.device_type in ("CPU", "DEFAULT") and not kernel.label:
            by_op[kernel.op].append(kernel)
    alike = defaultdict(list)
    for name, found in sorted(by_op.items()):
        if op := op_def_registry.get(name):
            on_cpu = [kernel for kernel in found if kernel.device_type == "CPU"] or found
            alike["".join(sorted(f" {describe(attribute, on_cpu)}" for attribute in op.attr))].append(name)
    versions = f"tensorflow {tf.__version__} and tensorflow-text {tensorflow_text.__version__}"
    print(f"# The ops with a CPU kernel in {versions}. `make stock-ops` writes this file.")
    print("# OP ...: ATTRIBUTE[=THE VALUES THAT IT MAY TAKE] ...")
    for attributes, names in alike.items():
        print(f"{' '.join(names)}:{attributes}")


def describe(attribute, op_kernels):
    allowed = values_in(attribute.allowed_values)
    limits = [
        [values_in(limit.allowed_values) for limit in kernel.constraint if limit.name == attribute.name]
        for kernel in op_kernels
    ]
    if all(limits) and (built := set().union(*(limit[0] for limit in limits))):
        allowed = allowed & built or built
    return f"{attribute.name}={','.join(sorted(allowed))}" if allowed else attribute.name


def values_in(allowed):
    types = {DataType.Name(each).removeprefix("DT_").lower() for each in allowed.list.type}
    return types | {word.decode() for word in allowed.list.s}


def run_export(folder, requests):
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def

        def run(name, inputs):
            feeds = {signatures[name].inputs[key].name: values for key, values in inputs.items()}
            return session.run({key: info.name for key, info in signatures[name].outputs.items()}, feeds)

        warmed = []
        for record in tf.compat.v1.io.tf_record_iterator(f"{folder}/assets.extra/tf_serving_warmup_requests"):
            request = PredictionLog.FromString(record).predict_log.request
            run(request.model_spec.signature_name, {k: tf.make_ndarray(x) for k, x in request.inputs.items()})
            warmed.append(request.model_spec.signature_name)
        outputs = {key: run(key[0], inputs) for key, inputs in requests.items()}
    return outputs, warmed


if __name__ == "__main__":
    assert (tf.__version__, tensorflow_text.__version__) == ("2.20.0", "2.20.0")
    assert find_spec("xlnet_ernie") is None
    assert len(list(Path(tensorflow_text.__file__).parent.glob("python/*/*.so"))) == TEXT_LIBRARIES
    if sys.argv[1] == "ops":
        print_ops()
    else:
        job = pickle.loads(Path(sys.argv[2]).read_bytes())
        Path(sys.argv[3]).write_bytes(pickle.dumps({name: run_export(*work) for name, work in job.items()}))
