"""Publishing a model as the next version in a TF Serving model folder."""

import json
from pathlib import Path

import tensorflow as tf

from xlnet_ernie import __version__
from xlnet_ernie.errors import UserError
from xlnet_ernie.exporting.checks import check_export
from xlnet_ernie.exporting.versions import next_version
from xlnet_ernie.exporting.warmup import write_warmup
from xlnet_ernie.files import as_path, atomic_folder
from xlnet_ernie.tasks.finetuning.encoder import TextEncoder

FORMAT_VERSION = 1


def export(model: TextEncoder, folder: str | Path) -> Path:
    """Publish `model` as `folder/N`, one past the highest version there, and return that path.

    It appears whole, and only once it has loaded as in TF Serving and given the model's answers.
    """
    if not isinstance(model, TextEncoder):
        raise UserError(
            f"export takes a TextEncoder or a fine-tuned model, not a {type(model).__name__}. "
            "Save it with save_pretrained, and load it with TextEncoder.from_pretrained."
        )
    version = next_version(as_path(folder))
    with atomic_folder(version, replace=False) as staging:
        _save(model, staging)
        check_export(model, staging)
        extra = staging / "assets.extra"
        extra.mkdir()
        write_warmup(model.signatures(), extra)
        about = {"format_version": FORMAT_VERSION, "xlnet_ernie": __version__, **model.description()}
        (extra / "xlnet_ernie.json").write_text(
            json.dumps(about, indent=2, ensure_ascii=False), encoding="utf-8"
        )
    return version


def _save(model: TextEncoder, folder: Path) -> None:
    # The graph-mode loader finds only variables tracked as TensorFlow's own, not Keras's wrappers of them.
    # Leaving the Keras model out also leaves out its optimizer.
    root = tf.Module()
    root.weights = [weight.value for weight in model.weights]
    root.tokenizer = model.tokenizer
    functions = {name: model.traced(name).get_concrete_function() for name in model.signatures()}
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(root, str(folder), functions, options)
