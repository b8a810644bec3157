"""Counting what a protobuf message holds before it is parsed. Two bytes of it can become hundreds."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from xlnet_ernie.server.limits import Limits
from xlnet_ernie.server.status import invalid

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type
DEEPEST = 32
CHUNK_BYTES = 2**20


def check_counts(message: bytes, descriptor: Any, limits: Limits) -> None:
    values = 0
    for fields, count in enumerate(_fields(memoryview(message), descriptor, 0), 1):
        values += count
        if fields > limits.parts:
            raise invalid(f"the request has more than {limits.parts:,} fields. Send fewer rows.")
        if values > limits.values:
            raise invalid(f"the request has more than {limits.values:,} integers. Use tensor_content.")


def _fields(message: memoryview, descriptor: Any, depth: int) -> Iterator[int]:
    """For each field at any depth, the number of integers that are packed in it."""
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        kind, packed = tag & 7, 0
        if kind == _VARINT:
            _, at = _varint(message, at)
        elif kind in _FIXED_BYTES:
            at += _FIXED_BYTES[kind]
        elif kind == _DELIMITED and depth < DEEPEST and tag < 2**32:
            size, start = _varint(message, at)
            at, field = start + size, descriptor.fields_by_number.get(tag >> 3)
            if field and field.message_type:
                yield from _fields(message[start:at], field.message_type, depth + 1)
            elif field and field.cpp_type not in (
                field.CPPTYPE_STRING,
                field.CPPTYPE_FLOAT,
                field.CPPTYPE_DOUBLE,
            ):
                packed = _count_varints(np.frombuffer(message[start:at], np.int8))
        else:
            raise DecodeError
        yield packed


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(message[start : start + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, start + place + 1
    raise DecodeError


def _count_varints(content: np.ndarray) -> int:
    chunks = (content[start : start + CHUNK_BYTES] for start in range(0, len(content), CHUNK_BYTES))
    return sum(int(np.count_nonzero(chunk >= 0)) for chunk in chunks)
