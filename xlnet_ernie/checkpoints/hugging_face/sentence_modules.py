"""A head on the mean of the tokens, as the modules that sentence-transformers runs after an encoder.

They are Pooling, then Normalize for "normalized", then a Dense that gives the logits. Classes and
settings go by their long-standing names, which most published models use.
"""

import json
from pathlib import Path

from xlnet_ernie.checkpoints.hugging_face.name_map import Entry, Json, dense
from xlnet_ernie.checkpoints.source import FOREIGN_CONFIG, FOREIGN_WEIGHTS, MODULE_LIST, MODULE_WINDOW
from xlnet_ernie.checkpoints.tensor_files import Tensors, write_tensors
from xlnet_ernie.data.stored import read_bytes, read_json, write_json
from xlnet_ernie.errors import FileError

# By pooling, the folder of each module after the encoder. Its name ends with the module's class.
FOLDERS = {"mean": ("1_Pooling", "2_Dense"), "normalized": ("1_Pooling", "2_Normalize", "3_Dense")}
_IDENTITY = "torch.nn.modules.linear.Identity"


def dense_entries(width: int, units: int) -> list[Entry]:
    return dense("out", "linear", width, units)


def gain(pooling: str, width: int) -> float:
    """Their kernel over ours: Normalize gives a length of 1, where we have sqrt(width)."""
    return width**0.5 if pooling == "normalized" else 1.0


def write_modules(folder: Path, pooling: str, tensors: Tensors, max_length: int) -> None:
    """`tensors` are those of `dense_entries`, with the `gain` in them."""
    units, width = tensors["linear.weight"].shape
    settings: dict[str, Json] = {
        "Pooling": {"word_embedding_dimension": width, "pooling_mode_mean_tokens": True},
        "Normalize": {},
        "Dense": {"in_features": width, "out_features": units, "activation_function": _IDENTITY},
    }
    for name in FOLDERS[pooling]:
        (folder / name).mkdir()
        write_json(folder / name / FOREIGN_CONFIG, settings[_kind(name)])
    write_tensors(folder / FOLDERS[pooling][-1] / FOREIGN_WEIGHTS, tensors)
    write_json(folder / MODULE_WINDOW, {"max_seq_length": max_length})
    modules = [
        {
            "idx": index,
            "name": str(index),
            "path": name,
            "type": f"sentence_transformers.models.{_kind(name)}",
        }
        for index, name in enumerate(("", *FOLDERS[pooling]))
    ]
    (folder / MODULE_LIST).write_text(json.dumps(modules, indent=2) + "\n", encoding="utf-8")


def find_dense(folder: Path, pooling: object) -> Path | None:
    """The Dense module's weights, if the modules are still those that `write_modules` wrote for `pooling`.

    They may have been saved again, or changed, by sentence-transformers.
    """
    names, path = FOLDERS.get(str(pooling)), folder / MODULE_LIST
    if names is None or not path.exists():
        return None
    try:
        listed = tuple(module["path"] for module in json.loads(read_bytes(path)))
    except (ValueError, TypeError, KeyError, RecursionError):
        raise FileError(path, 'should be a JSON list of modules, each with a "path"') from None
    if listed != ("", *names):
        return None
    first, last = (read_json(folder / name / FOREIGN_CONFIG) for name in (names[0], names[-1]))
    modes = [
        first.get(key) if key == "pooling_mode" else key for key in first if "mode" in key and first[key]
    ]
    is_linear = last.get("activation_function") == _IDENTITY and not last.get("use_residual")
    if is_linear and modes in (["mean"], ["pooling_mode_mean_tokens"]):
        return folder / names[-1] / FOREIGN_WEIGHTS
    return None


def _kind(folder_name: str) -> str:
    return folder_name.partition("_")[2] or "Transformer"
