"""An export's LiteRT model as it is stored. It can run in place of some of the SavedModel's functions."""

import logging
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from xlnet_ernie.data.stored import read_bytes, read_json, write_json
from xlnet_ernie.errors import FileError

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
DECLARATION_FILE = Path("assets.extra", "faster_form.json")
MODEL_FILE = Path("assets.extra", "faster_form.bin")
_SAVED_MODEL_FILES = ("saved_model.pb", "variables/variables.index")  # the index has each weight's checksum
ALIGNMENT = 64  # bytes


class Borrowed(NamedTuple):
    """A float32 variable of the SavedModel, which only the replaced functions read."""

    variable: str
    transposed: bool = False


class LiteRTModel(NamedTuple):
    """`content`, then the `borrowed` variables, each `aligned`, make a whole LiteRT model."""

    precision: str  # float32 or int8
    functions: Sequence[str]  # each of these takes the model's inputs first, and gives its output
    content: bytes
    borrowed: Sequence[Borrowed]
    replaced: Sequence[str]  # the variables that have an int8 copy in `content`

    def write(self, version: Path) -> None:
        (version / MODEL_FILE).write_bytes(self.content)
        fields = {name: value for name, value in self._asdict().items() if name != "content"}
        header = {"format_version": FORMAT_VERSION, "crc32": zlib.crc32(self.content)}
        header["made_for"] = _saved_model_checksum(version)
        write_json(version / DECLARATION_FILE, header | fields, indent=None)


def read_litert_model(version: Path) -> LiteRTModel | None:
    """None if the version declares none that this release knows. Its plain graph serves in any case."""
    if not (version / DECLARATION_FILE).exists():
        return None
    fields = read_json(version / DECLARATION_FILE)
    if fields.get("format_version") != FORMAT_VERSION:
        return None
    if fields.get("made_for") != _saved_model_checksum(version):
        log.warning(
            "The SavedModel in %s has changed since its export, so its LiteRT model is not used.", version
        )
        return None
    content = read_bytes(version / MODEL_FILE)
    if zlib.crc32(content) != fields.get("crc32"):
        raise FileError(version / MODEL_FILE, "is cut short or damaged")
    borrowed = [Borrowed(*each) for each in fields["borrowed"]]
    return LiteRTModel(fields["precision"], fields["functions"], content, borrowed, fields["replaced"])


def remove_litert_model(version: Path) -> None:
    for name in (DECLARATION_FILE, MODEL_FILE):
        (version / name).unlink()


def _saved_model_checksum(version: Path) -> int:
    return zlib.crc32(b"".join(read_bytes(version / name) for name in _SAVED_MODEL_FILES))


def aligned(content: bytes) -> bytes:
    return content + bytes(-len(content) % ALIGNMENT)
