"""Reads structs in Thrift's compact protocol, as far as Parquet uses it. Damage raises a LookupError."""

from __future__ import annotations

from typing import Any, Protocol

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, STRUCT = *range(1, 10), 12

Struct = dict[tuple[int, int], Any]

_BITS = {I16: 16, I32: 32, I64: 64}
_MAX_DEPTH = 16


class Bytes(Protocol):
    def __getitem__(self, at: int, /) -> int: ...


def read_struct(data: Bytes, at: int, max_values: int) -> tuple[Struct, int]:
    """The members by field number and type, and where the struct ends. Booleans and strings are passed over.

    A value may take one byte there and seventy in memory, so there may be `max_values` at all depths together.
    """
    reader = _Reader(data, at, max_values)
    return reader.struct(depth=0), reader.at


class _Reader:
    def __init__(self, data: Bytes, at: int, values_left: int) -> None:
        self.data, self.at, self.values_left = data, at, values_left

    def byte(self) -> int:
        self.at += 1
        return self.data[self.at - 1]

    def varint(self, bits: int) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            # Arrow would drop any higher bits, and so see another number than the one that was checked.
            if value >> bits:
                break
            if byte < 0x80:
                return value
        raise LookupError

    def integer(self, kind: int) -> int:
        value = self.varint(_BITS[kind])
        return (value >> 1) ^ -(value & 1)

    def struct(self, depth: int) -> Struct:
        members: Struct = {}
        number = 0
        while byte := self.byte():
            step, kind = byte >> 4, byte & 0x0F
            number = number + step if step else self.integer(I16)
            if (number, kind) in members or not 0 <= number < 2**15:
                raise LookupError
            if kind in (TRUE, FALSE):
                self.count(depth)
            else:
                members[number, kind] = self.value(kind, depth + 1)
        return members

    def count(self, depth: int) -> None:
        self.values_left -= 1
        if self.values_left < 0 or depth > _MAX_DEPTH:
            raise LookupError

    def value(self, kind: int, depth: int) -> Any:
        self.count(depth)
        if kind in _BITS:
            return self.integer(kind)
        if kind == STRUCT:
            return self.struct(depth)
        if kind == LIST:
            size, kind = divmod(self.byte(), 16)
            return [self.value(kind, depth + 1) for _ in range(self.varint(31) if size == 15 else size)]
        if kind not in (TRUE, FALSE, BYTE, DOUBLE, BINARY):
            raise LookupError
        size = self.varint(31) if kind == BINARY else 8 if kind == DOUBLE else 1
        self.at += size
        return None
