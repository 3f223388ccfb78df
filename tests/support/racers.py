"""The body of a process that races others for a ledger. A spawned process must be able to import it."""

import random
import time

from stream_dp.errors import LeaseError
from stream_dp.spec.load import load_spec
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.redis.connection import Server
from tests.support.ledgers import CountingNoise, Term

_barriers = []


def join(barrier):
    _barriers.append(barrier)


def race(url, table, racer, windows):
    """Registers and publishes with noise of its own. Whenever it is deposed, it deposes the other in turn."""
    spec, noise, outcomes = load_spec(table), CountingNoise(1000 * racer), []
    _barriers[0].wait(120)
    ledger = Ledger(Server(url))
    term = Term(ledger, spec, noise)
    while len(outcomes) < len(windows):
        try:
            outcome = term.outcome(windows[len(outcomes)])
            outcomes.append((outcome.document, outcome.fresh))
        except LeaseError:
            time.sleep(random.uniform(0, 0.2))
            term = Term(ledger, spec, noise)
    return outcomes
