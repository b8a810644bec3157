"""How much the server accepts."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from math import prod

import numpy as np

from xlnet_ernie.errors import UserError
from xlnet_ernie.server.status import invalid

TEXTS_PER_ROW = 64


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The most in one request, the most requests that wait, and how many batches run at once."""

    request_bytes: int = 128 * 2**20
    rows: int = 1024
    text_characters: int = 100_000
    waiting: int = 256
    workers: int = 2

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not 0 < value < 2**31:
                raise UserError(f"the limit on {name} must be between 1 and {2**31 - 1:,}, not {value:,}")

    def check_shape(self, name: str, shape: Sequence[int], is_text: bool) -> None:
        """Takes the shape alone, so that it can come before the tensor is built."""
        if shape and shape[0] > self.rows:
            raise invalid(f"input {name!r} has {shape[0]:,} rows, and the limit is {self.rows:,}")
        if is_text and prod(shape) > (most := self.rows * TEXTS_PER_ROW):
            raise invalid(f"input {name!r} has {prod(shape):,} texts, and the limit is {most:,}")

    def check(self, name: str, array: np.ndarray) -> None:
        is_text = array.dtype.kind == "O"
        self.check_shape(name, array.shape, is_text)
        for index, text in enumerate(array.flat if is_text else ()):
            if len(text) <= self.text_characters:
                continue
            if (length := len(text.decode("utf-8", "replace"))) > self.text_characters:
                raise invalid(
                    f"text {index + 1} of input {name!r} has {length:,} characters, "
                    f"and the limit is {self.text_characters:,}"
                )
