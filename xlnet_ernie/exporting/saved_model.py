"""Publishing a model as the next version in a TF Serving model folder."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import TypeGuard

import keras
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from xlnet_ernie.data.stored import write_json
from xlnet_ernie.errors import FileError, UserError
from xlnet_ernie.exporting.checks import check_export
from xlnet_ernie.exporting.own_model import OwnModel
from xlnet_ernie.exporting.provenance import provenance
from xlnet_ernie.exporting.succession import check_succession
from xlnet_ernie.exporting.versions import add_version
from xlnet_ernie.files import as_path
from xlnet_ernie.runtime.encoder import TextEncoder
from xlnet_ernie.runtime.language_model import LanguageModel
from xlnet_ernie.runtime.litert.blocks import litert_model
from xlnet_ernie.runtime.litert.stand_in import StandIn
from xlnet_ernie.runtime.stream import STREAM_SIGNATURE
from xlnet_ernie.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
WARMUP_TEXTS = ["A first request sets up what later ones reuse.", "第一个请求为后面的请求做好准备。"]


def export(
    model: keras.Model,
    folder: str | Path,
    *,
    int8: bool = False,
    allow_breaking: bool = False,
    normalize: bool = False,
    tokenizer: Tokenizer | None = None,
    max_length: int | None = None,
) -> Path:
    """Publish `model` as `folder/N`, one past the highest version it has had, and return that path.

    It appears whole, and only once it has loaded as in TF Serving and given the model's answers.
    With `int8`, our server runs the encoder with int8 weights. The stock server ignores them.
    Without `allow_breaking`, it must keep the signatures, inputs, outputs and labels of the latest version.
    With `normalize`, its embeddings have a length of 1.
    A Keras model of your own needs its `tokenizer`, and reads up to `max_length` tokens.
    """
    if isinstance(model, TextEncoder):
        if tokenizer is not None or max_length is not None:
            raise UserError("this model has its own tokenizer and max_length: leave them out")
    elif isinstance(model, keras.Model) and tokenizer is not None and not hasattr(model, "save_pretrained"):
        model = OwnModel(model, tokenizer, max_length)
    else:
        advice = "Save it with save_pretrained, and load it with TextEncoder.from_pretrained."
        raise UserError(
            f"export takes a TextEncoder or a fine-tuned model, not a {type(model).__name__}. "
            + (advice if hasattr(model, "save_pretrained") else "For a Keras model, give its `tokenizer`.")
        )
    return publish(model, as_path(folder), int8=int8, allow_breaking=allow_breaking, normalize=normalize)


def publish(
    model: TextEncoder | OwnModel,
    folder: Path,
    source: Path | str | None = None,
    int8: bool = False,
    allow_breaking: bool = False,
    normalize: bool = False,
) -> Path:
    """`export`, recording the folder or hub name that the model has just been loaded from."""
    if isinstance(model, TextEncoder):
        model.signature_named("serving_default")  # which refuses a head that cannot answer
    if int8 and (reason := _obstacle(model)):
        raise UserError(f"this model has no LiteRT model in int8, since {reason}")

    def write(version: Path) -> None:
        earlier = set() if allow_breaking else check_succession(model, folder)
        if STREAM_SIGNATURE in earlier - model.signatures().keys() and not _streams(model):
            log.warning("The latest version in %s has the signature stream, and this one will not.", folder)
        extra = version / "assets.extra"
        extra.mkdir()
        log.info("Writing the SavedModel")
        try:
            if (stand_in := save(model, version)) and model.backbone:
                litert_model(model.backbone.config, stand_in, int8).write(version)
            del stand_in  # its copies of the weights
            _write_warmup(model, extra)
        except tf.errors.OpError as error:  # such as a full disk
            raise FileError(folder, f"cannot be written: {error.message}") from error
        about = {"format_version": FORMAT_VERSION, **model.description()}
        write_json(extra / "xlnet_ernie.json", about | {"provenance": provenance(model, source)})
        log.info("Checking that it loads, and answers as the model does")
        check_export(model, version)
        if not allow_breaking:
            check_succession(model, folder)  # another export may have finished meanwhile

    with _true_float32(), _normalizing(model) if normalize else nullcontext():
        return add_version(folder, write)


@contextmanager
def _normalizing(model: TextEncoder | OwnModel) -> Iterator[None]:
    if (encoder := model if isinstance(model, TextEncoder) else model.encoder) is None:
        raise UserError("this model holds no backbone, and so has no embedding to normalize")
    before, encoder.unit_length = encoder.unit_length, True
    try:
        yield
    finally:
        encoder.unit_length = before


@contextmanager
def _true_float32() -> Iterator[None]:
    """Recent GPUs round products by default, which would spoil the stored position keys and the checks."""
    rounding = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(rounding)


def save(model: TextEncoder | OwnModel, folder: Path) -> StandIn | None:
    """Write the signatures, with the weights that they read: no idle pooler or query stream."""
    stand_in, stream = None, model.stream_reader() if _streams(model) else None
    if isinstance(model, TextEncoder) and not model.litert_obstacle():
        window, mem_len = model.reach()
        stand_in = StandIn(model.backbone, window, max(mem_len, stream.mem_len if stream else 0))
    with stand_in.installed() if stand_in else nullcontext():
        trace = cache(lambda signature: signature.trace().get_concrete_function())
        functions = {name: trace(signature) for name, signature in model.signatures().items()}
        functions |= {STREAM_SIGNATURE: stream.trace().get_concrete_function()} if stream else {}
    read = {id(tensor) for function in functions.values() for tensor in function.captured_inputs}
    # The graph-mode loader finds only variables tracked as TensorFlow's own, not Keras's wrappers of them.
    # Leaving the Keras model out also leaves out its optimizer.
    root = tf.Module()
    root.weights = [
        weight.value
        for weight in model.weights
        if any(id(replica.handle) in read for replica in getattr(weight.value, "values", [weight.value]))
    ]
    root.blocks = stand_in.blocks if stand_in else []
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(root, str(folder), functions, options)
    return stand_in


def _streams(model: TextEncoder | OwnModel) -> TypeGuard[TextEncoder]:
    """A stream runs what the other signatures do, so trials and warm-up, which take seconds, skip it."""
    is_ours = model.signatures.__module__.startswith("xlnet_ernie.")
    return (
        isinstance(model, TextEncoder) and is_ours and model.streams and STREAM_SIGNATURE not in model.heads
    )


def _obstacle(model: TextEncoder | OwnModel) -> str | None:
    return model.litert_obstacle() if isinstance(model, TextEncoder) else "it is a Keras model of your own"


def _write_warmup(model: TextEncoder | OwnModel, folder: Path) -> None:
    """The requests that TF Serving replays before a version takes traffic.

    Most exports of a language model serve only embeddings, and `fill` and `score` would slow their loading.
    """
    signatures = model.signatures()
    if isinstance(model, LanguageModel):
        del signatures["fill"], signatures["score"]
    with tf.io.TFRecordWriter(str(folder / "tf_serving_warmup_requests")) as writer:
        for name, signature in signatures.items():
            entry = prediction_log_pb2.PredictionLog()
            request = entry.predict_log.request
            request.model_spec.signature_name = name
            for key, values in signature.sample([text.encode() for text in WARMUP_TEXTS]).items():
                request.inputs[key].CopyFrom(tf.make_tensor_proto(values))
            writer.write(entry.SerializeToString())
