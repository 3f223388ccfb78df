"""An app that uses a vendor's Python client: app.py VENDOR HOST KEY. It prints what the client complains of."""

import sys

vendor, host, key = sys.argv[1:]
assert host.startswith("http://127.0.0.1:")


def complain(error, _):
    print(error)


if vendor == "segment":
    from segment.analytics import Client

    client = Client(key, host=host, gzip=True, on_error=complain)
    client.identify("ann", {"plan": "paid"})
    for user in ("ann", "bob", "eve"):
        client.track(user, "buy", {"region": "eu", "unread": float("nan")})
else:
    from posthog import Posthog

    client = Posthog(key, host=host, on_error=complain)
    assert not client.get_all_flags("ann")
    client.set(distinct_id="ann", properties={"plan": "paid"})
    for user in ("ann", "bob", "eve"):
        client.capture("buy", distinct_id=user, properties={"region": "eu"})
client.flush()
client.shutdown()
