"""How much the server accepts."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from math import prod

import numpy as np
from grpc import StatusCode

from xlnet_ernie.errors import UserError
from xlnet_ernie.server.status import Refusal, invalid

TEXTS_PER_ROW = 64
_DEFAULT_BYTES, _DEFAULT_ROWS = 128 * 2**20, 1024


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The most in one request, the most requests that wait, and how many batches run at once."""

    request_bytes: int = _DEFAULT_BYTES
    rows: int = _DEFAULT_ROWS
    text_characters: int = 100_000
    waiting: int = 256
    workers: int = 2

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not 0 < value < 2**31:
                raise UserError(f"the limit on {name} must be between 1 and {2**31 - 1:,}, not {value:,}")

    @property
    def parts(self) -> int:
        """The most strings, lists and objects in a JSON body, and the most fields in a message."""
        return 4 * TEXTS_PER_ROW * max(self.rows, _DEFAULT_ROWS)

    @property
    def values(self) -> int:
        """The most values in a reply, and the most integers in a message's repeated fields."""
        return max(self.request_bytes, _DEFAULT_BYTES) // 16

    @property
    def json_values(self) -> int:
        return self.values // 4

    def check_reply(self, values: int) -> None:
        if values > self.values:
            raise Refusal(
                StatusCode.OUT_OF_RANGE,
                f"the reply would have {values:,} values or more, padding included, and the limit is "
                f"{self.values:,}. Send fewer rows in a request, or raise --max-request-mib.",
            )

    def check_lists(self, name: str, array: np.ndarray) -> None:
        """For texts [B, C]. A row is never split, so it has limits of its own."""
        if array.shape[1] > (most := max(self.rows, _DEFAULT_ROWS)):
            raise invalid(f"input {name!r} has {array.shape[1]:,} texts in a row, and the limit is {most:,}")
        size = max((sum(map(len, row)) for row in array), default=0)
        if size > (most := TEXTS_PER_ROW * self.text_characters):
            raise invalid(f"input {name!r} has {size:,} bytes in a row, and the limit is {most:,}")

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
