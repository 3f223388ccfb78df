"""Receipts, from which a retry with the same idempotency key is answered.

A fleet leaves tens of millions an hour, and a Redis key for each would take gigabytes. So the usual receipt is a
record of 12 bytes in one of 2^18 strings: 7 more bytes of its key's digest, 3 of its body's, the number of its reply
in a table, and the time, which `append.lua` adds. A reply that is not in the table, such as one with errors, has a
Redis key of its own, as every receipt had in format 1.

The digests are keyed, so no sender can aim at another's. With 50M receipts held, a new key is taken for an old one
with a chance of 50M / 2^74, and its request is then refused with 422.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

Reply = dict[str, Any]

# (accepted, late, skipped), with nothing rejected. Stored receipts refer to these by position: never reorder them.
_USUAL = [*itertools.product(range(4), repeat=3), *((accepted, 0, 0) for accepted in range(4, 195))]
_NUMBERS = {counts: bytes([number]) for number, counts in enumerate(_USUAL)}
_UNUSUAL = b"\xff"
_BODY_BYTES = 3


class Receipt(NamedTuple):
    """`key` and `body` are keyed digests of 16 bytes."""

    key: bytes
    body: bytes
    reply: Reply


class Earlier(NamedTuple):
    """A stored receipt. `body` is as much of the body's digest as was kept."""

    body: bytes
    reply: Reply


def pack_receipts(receipts: Iterable[Receipt]) -> tuple[bytes, list[bytes]]:
    """48 bytes for each, as `append.lua` takes them, and the whole text of each unusual one."""
    packed, texts = [], []
    for key, body, reply in receipts:
        number = _NUMBERS.get((reply["accepted"], reply["late"], reply["skipped"]))
        if number is None or reply["rejected"] or len(reply) > 5:
            number = _UNUSUAL
            texts.append(msgspec.json.encode([body.hex(), reply]))
        packed.append(_packed(key, body, number))
    return b"".join(packed), texts


def pack_keys(keys: Iterable[bytes]) -> bytes:
    """The same for receipts that are only looked up."""
    return b"".join(_packed(key, bytes(_BODY_BYTES), _UNUSUAL) for key in keys)


def _packed(key: bytes, body: bytes, number: bytes) -> bytes:
    bucket = int.from_bytes(key[:3]) >> 6
    return b"%b%05x%b%b%b" % (key.hex().encode(), bucket, key[3:10], body[:_BODY_BYTES], number)


def unpack_receipt(content: bytes) -> Earlier:
    if len(content) == _BODY_BYTES + 1:
        accepted, late, skipped = _USUAL[content[-1]]
        reply = {"accepted": accepted, "late": late, "skipped": skipped, "rejected": 0, "errors": []}
        return Earlier(content[:_BODY_BYTES], reply)
    body, reply = msgspec.json.decode(content, type=tuple[str, Reply])
    return Earlier(bytes.fromhex(body), reply)
