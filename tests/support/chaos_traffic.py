"""Senders and subscribers that keep going through faults, and note all that they are told."""

import contextlib
import itertools
import random
import threading
import time
import uuid

import httpx

from stream_dp import Client
from tests.support.chaos_audit import REGIONS
from tests.support.chaos_questions import LEFT_OUT, NAME, TAGS
from tests.support.processes import wait_for

PATIENCE = 300
_DEVICES = 12


class Traffic:
    """For each service, two senders of batches and a subscriber. Devices send an event or two to either."""

    def __init__(self, urls, token, metrics, seed):
        self._urls, self._token, self._metrics = urls, token, list(metrics)
        self._quiet, self._last = threading.Event(), float("inf")
        self.accepted, self.late, self.seen, self.problems = [], [], [[] for _ in urls], []
        self._senders = [self._start(self._send, url, f"{seed}/{n}") for n, url in enumerate(2 * urls)]
        self._senders += [self._start(self._send_as_device, urls[0], f"{seed}/device {n}") for n in range(_DEVICES)]
        self._subscribers = [self._start(self._subscribe, *pair) for pair in zip(urls, self.seen, strict=True)]

    def _start(self, work, url, argument):
        def run():
            try:
                with Client(url, self._token, retry_for=PATIENCE) as client:
                    work(client, argument)
            except Exception as error:
                self.problems.append(f"a client gave up: {error!r}")

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        return thread

    def _batch(self, draw, most):
        """It has one time and is for one metric, so that its reply tells the fate of every event."""
        # Some batches are sent as their window is being sealed.
        shared = {"time": int(time.time() - draw.choice([0, 0, 0, 3])), "metric": draw.choice(self._metrics)}
        # Each user sends for a minute, so that some always have a part of their allowance left.
        users = draw.choices(range(40 * shared["time"], 40 * (shared["time"] + 60)), k=draw.randint(1, most))
        batch = [shared | {"user": u, "region": draw.choice(REGIONS), "value": draw.randrange(10)} for u in users]
        return [event | {"tags": draw.choices(TAGS, k=draw.randint(1, 3))} for event in batch]

    def _note(self, batch, reply):
        # A row that its metric's `where` leaves out is late as soon as it is late for any metric.
        unread = sum(event["metric"] == NAME and event["value"] == LEFT_OUT for event in batch)
        whole = len(batch) in (reply["accepted"], reply["late"], reply["skipped"])
        assert whole or (reply["accepted"], reply["late"]) == (len(batch) - unread, unread), reply
        if not reply["skipped"]:
            note = {"partly_late": bool(reply.get("partly_late"))}
            (self.accepted if reply["accepted"] else self.late).extend(event | note for event in batch)

    def _send(self, client, seed):
        draw = random.Random(seed)
        while not self._quiet.wait(0.2):
            batch = self._batch(draw, 100)
            self._note(batch, vars(client.send("s", batch)))

    def _send_as_device(self, _, seed):
        """All devices send at the same moments, so that their requests share commits.

        Each soon gives up on a service and tries the other, while its first request may still be on its way.
        """
        draw, headers = random.Random(seed), {"Authorization": f"Bearer {self._token}"} if self._token else {}
        with httpx.Client(headers=headers, timeout=2, trust_env=False, verify=False) as http:
            while not self._quiet.wait(0.25 - time.time() % 0.25):
                batch, key, deadline = self._batch(draw, 2), uuid.uuid4().hex, time.monotonic() + PATIENCE
                for url in itertools.cycle(draw.sample(self._urls, len(self._urls))):
                    assert time.monotonic() < deadline, "no service took a device's events"
                    with contextlib.suppress(httpx.TransportError):
                        response = http.post(f"{url}/v1/streams/s/events", json=batch, headers={"Idempotency-Key": key})
                        if response.status_code not in (408, 429, 503):
                            self._note(batch, response.raise_for_status().json())
                            break
                    time.sleep(0.2)

    def _subscribe(self, client, seen):
        for release in client.subscribe("s"):
            seen.append(release.to_dict())
            if release.sequence >= self._last:
                return

    def stop_sending(self):
        self._quiet.set()
        wait_for(lambda: not any(thread.is_alive() for thread in self._senders), PATIENCE, "the senders")

    def stop_subscribing(self, sequence):
        self._last = sequence
        wait_for(lambda: not any(thread.is_alive() for thread in self._subscribers), PATIENCE, "the subscribers")
