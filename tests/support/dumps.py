"""A Redis's contents as JSON that any version of Redis can take back. Bytes that are not text are in base64."""

import base64
import json


def _encode(value):
    text = value.decode("latin-1")
    return text if text.isascii() and text.isprintable() else {"base64": base64.b64encode(value).decode()}


def _decode(value):
    return value if isinstance(value, str) else base64.b64decode(value["base64"])


def _encode_fields(fields):
    return {name.decode(): _encode(value) for name, value in sorted(fields.items())}


def _decode_fields(fields):
    return {name: _decode(value) for name, value in fields.items()}


def dump(client):
    read = {
        b"string": lambda key: _encode(client.get(key)),
        b"hash": lambda key: _encode_fields(client.hgetall(key)),
        b"zset": lambda key: {member.decode(): score for member, score in client.zrange(key, 0, -1, withscores=True)},
        b"stream": lambda key: {entry.decode(): _encode_fields(fields) for entry, fields in client.xrange(key)},
    }
    kinds = {key: client.type(key) for key in sorted(client.keys("*"))}
    return {key.decode(): [kind.decode(), read[kind](key)] for key, kind in kinds.items()}


def restore(client, dumped):
    """As if it was served until now: the time since the dump would otherwise be an outage."""
    for key, (kind, value) in dumped.items():
        if kind == "string":
            client.set(key, _decode(value))
        elif kind == "hash":
            client.hset(key, mapping=_decode_fields(value))
            if "ingesting_at" in value:
                client.hset(key, "beat_at", 1000 * (client.time()[0] + 3600))
        elif kind == "zset":
            client.zadd(key, value)
        else:
            for entry, fields in value.items():
                client.xadd(key, _decode_fields(fields), id=entry)


def to_nine_digits(documents):
    """The last digits of a logarithm or power differ between processors, and so do those of automatic noise."""
    return json.loads(json.dumps(documents), parse_float=lambda text: float(f"{float(text):.9g}"))


def assert_goes_on(releases, stored, later):
    """`later` is what the earlier version went on to release. Automatic bounds now steer and charge otherwise."""
    assert to_nine_digits(releases[: len(stored)]) == to_nine_digits(stored)
    for found, told in zip(releases[len(stored) :], later, strict=True):
        steered = {"bounds", "stats", "parts", "centre", "threshold", "totals", "caveats"}
        own = {"budget"} | (steered if "bounds" in told else set())
        kept = [{name: each[name] for name in each.keys() - own} for each in (found, told)]
        assert to_nine_digits(kept[0]) == to_nine_digits(kept[1])
        assert not found.get("bounds", {}).get("afresh"), "the period's credit was forfeit"
