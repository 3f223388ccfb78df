"""A stream that is registered and leased, and publishes windows without any events."""

import json

import numpy as np

from stream_dp.engine.release import Releaser
from stream_dp.privacy.bounding.totals import Totals
from stream_dp.store.ledger.accountant import Accountant
from stream_dp.store.ledger.lease import Lease
from stream_dp.store.ledger.registry import Registrar
from stream_dp.store.ledger.releases import ReleaseStore

WHOLE = 10**12


class CountingNoise:
    """Every draw differs from the one before, so a second draw for a window would show."""

    def __init__(self, first=1):
        self.next = first

    def draw(self, noise, scale, size):
        self.next += 1
        return np.full(size, (self.next - 1) * 2**20, np.int64)


class NoEvents:
    """Stands in for the shards of a count without keys."""

    def totals(self, metric, window):
        return [Totals(np.zeros((1, 1), np.int64))]


class Term:
    """The lease is given up at once. Its epoch holds until another term begins."""

    def __init__(self, ledger, spec, sampler=None, amend=False):
        self.ledger = ledger
        [self.registration] = Registrar(ledger, 0, amend=amend).register([spec])
        lease = Lease(ledger, spec.stream.name, "run")
        while not lease.take():
            pass
        lease.leave()
        self.epoch = lease.epoch
        self.accountant = Accountant(ledger, self.registration, self.epoch)
        self.releaser = Releaser(self.accountant, sampler or CountingNoise())

    def outcome(self, window, metric="m"):
        return self.releaser.release([(metric, window)], NoEvents())[0]

    def release(self, window, metric="m"):
        return json.loads(self.outcome(window, metric).document)

    def statuses(self, windows, metric="m"):
        return [self.release(window, metric)["status"] for window in windows]


def stored_releases(ledger, stream="s", after=0):
    return [json.loads(document) for document in ReleaseStore(ledger, stream).all(after=after)]


def charges(client, budget="s"):
    return [json.loads(fields[b"charge"]) for _, fields in client.xrange(f"stream-dp:budget:{budget}:charges")]


def spent(client, budget="s", period=0):
    return int(client.hget(f"stream-dp:budget:{budget}:period:{period}", "loss") or 0)


def everything(client):
    """All that a Redis holds, to show that a refusal wrote nothing."""
    read = {
        b"hash": client.hgetall,
        b"stream": client.xrange,
        b"string": client.get,
        b"zset": lambda key: client.zrange(key, 0, -1, withscores=True),
    }
    return {key: read[client.type(key)](key) for key in client.keys("*")}


def is_offer(args):
    """Whether this call of the publishing script carries a release."""
    return any(isinstance(arg, bytes) and b'"stats"' in arg for arg in args)


def lose_reply(monkeypatch, server, script, error, when=lambda args: True):
    """The next such script runs in Redis, but its caller gets `error`. Returns the list of calls so lost."""
    run, lost = server.script, []

    def lossy(name, keys, args):
        reply = run(name, keys, args)
        if name == script and not lost and when(args):
            lost.append(args)
            raise error
        return reply

    monkeypatch.setattr(server, "script", lossy)
    return lost
