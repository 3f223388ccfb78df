"""A user's shard follows from SipHash-2-4 of their id, on every machine and in every version."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stream_dp.privacy.bounding.texts import TextIndex, Texts

MASK = 2**64 - 1
# From vectors.h of the authors' implementation (veorq/SipHash): key 00…0f, and message 00, 01, … by length.
PUBLISHED = {
    0: "310e0edd47db6f72",
    7: "37d1018bf50002ab",
    8: "6224939a79f5f593",
    15: "e545be4961ca29a1",
    63: "724506eb4c328a95",
}


def plain_siphash(key, message):
    halves = [int.from_bytes(key[at : at + 8], "little") for at in (0, 8)]
    start = b"somepseudorandomlygeneratedbytes"
    v = [int.from_bytes(start[8 * i : 8 * i + 8], "big") ^ halves[i % 2] for i in range(4)]

    def turn(i, bits):
        v[i] = (v[i] << bits | v[i] >> (64 - bits)) & MASK

    def rounds(count):
        for _ in range(count):
            for into, other, bits in ((0, 1, 13), (2, 3, 16), (0, 3, 21), (2, 1, 17)):
                v[into] = (v[into] + v[other]) & MASK
                turn(other, bits)
                v[other] ^= v[into]
                if other == 1:
                    turn(into, 32)

    padded = message + bytes(7 - len(message) % 8) + bytes([len(message) % 256])
    for at in range(0, len(padded), 8):
        word = int.from_bytes(padded[at : at + 8], "little")
        v[3] ^= word
        rounds(2)
        v[0] ^= word
    v[2] ^= 0xFF
    rounds(4)
    return v[0] ^ v[1] ^ v[2] ^ v[3]


def test_the_hash_gives_the_published_vectors():
    key, messages = bytes(range(16)), [bytes(range(size)) for size in PUBLISHED]
    expected = [int.from_bytes(bytes.fromhex(digest), "little") for digest in PUBLISHED.values()]
    assert Texts.of(key, [message.decode() for message in messages]).hashes.tolist() == expected
    assert [plain_siphash(key, message) for message in messages] == expected


@given(st.binary(min_size=16, max_size=16), st.lists(st.text(), max_size=5))
def test_the_hash_agrees_with_a_plain_implementation(key, texts):
    texts = [*texts, "é" * 150]
    assert Texts.of(key, texts).hashes.tolist() == [plain_siphash(key, text.encode()) for text in texts]


def test_two_keys_with_one_hash_stay_two():
    texts = Texts.of(bytes(16), ["ab", "ac", "abc", "ab"])
    colliding = Texts(texts.offsets, texts.data, np.zeros(4, np.uint64))
    assert TextIndex().add(colliding).tolist() == [0, 1, 2, 0]
