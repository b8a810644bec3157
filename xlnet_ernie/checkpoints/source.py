"""What a MODEL argument names, a folder or a hub repository, and other checks that import nothing slow."""

import re
from difflib import get_close_matches
from pathlib import Path

from xlnet_ernie.errors import FileError, UserError
from xlnet_ernie.files import check_output_folder

MARKER = "xlnet_ernie.json"  # the settings of a folder that we wrote
FOREIGN_CONFIG = "config.json"  # the settings of a folder in Hugging Face layout

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]{0,95}", re.ASCII)
CONVERTED_FILES = {
    *(FOREIGN_CONFIG, "model.safetensors"),
    *("tokenizer.json", "tokenizer_config.json", "vocab.txt", "spiece.model"),
}


def check_source(model: str | Path) -> Path | str:
    """The model's folder as a `Path`, or its hub name as a `str`. It never uses the network.

    Text is a hub name if it has the form NAME or OWNER/NAME, and neither it nor OWNER exists here.
    """
    folder = check_place(model)
    if isinstance(folder, Path) and not any((folder / name).is_file() for name in (MARKER, FOREIGN_CONFIG)):
        problem = f"is not a model folder: it has neither {MARKER} nor {FOREIGN_CONFIG}"
        if any(folder.glob("*/saved_model.pb")) or (folder / "saved_model.pb").exists():
            problem += ". It is an export: give the folder that it was exported from."
        elif inner := sorted([*folder.glob(f"*/{MARKER}"), *folder.glob(f"*/{FOREIGN_CONFIG}")]):
            problem += f". Did you mean {inner[0].parent}?"
        raise FileError(folder, problem)
    return folder


def check_place(model: str | Path) -> Path | str:
    """As `check_source`, for a folder that need hold no model, such as a tokenizer's."""
    if not str(model).strip():
        raise UserError("the model's name is empty. Give a folder or a hub name.")
    if str(model).startswith(("http://", "https://")):
        raise FileError(model, "is an address. Give a folder, or a hub name in the form OWNER/NAME.")
    try:
        path = Path(model).expanduser()
        if path.is_dir():
            return path
        if path.exists():
            raise FileError(path, "is a file. Give the folder that holds the model.")
        if isinstance(model, str) and _HUB_NAME.fullmatch(model) and not Path(path.parts[0]).exists():
            return model
        others = [other.name for other in path.parent.glob("*/")]
    except (OSError, RuntimeError) as error:
        raise FileError(model, f"cannot be opened: {getattr(error, 'strerror', error)}") from None
    nearest = get_close_matches(path.name, others, n=1)
    raise FileError(
        model, "no such folder" + (f". Did you mean {path.parent / nearest[0]}?" if nearest else "")
    )


def check_model_folder(folder: Path, overwrite: bool, ignore: str | None = None) -> None:
    """Refuse a place for a model, unless it is new or empty, or holds one that `overwrite` may replace."""
    check_output_folder(folder, overwrite=overwrite, marker=MARKER, ignore=ignore)


def check_conversion_folder(folder: Path, overwrite: bool) -> None:
    """Many folders have a config.json, so `overwrite` replaces only one that holds nothing but a model."""
    only_a_model = folder.is_dir() and {path.name for path in folder.iterdir()} <= CONVERTED_FILES
    check_output_folder(folder, overwrite=overwrite, marker="model.safetensors" if only_a_model else None)
