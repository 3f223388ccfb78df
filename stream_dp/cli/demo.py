"""`stream-dp demo`: the real service, fed by made-up telemetry, on a ledger that is thrown away."""

from __future__ import annotations

import contextlib
import tempfile
import threading
from typing import Annotated

import typer

from stream_dp.cli import terminal
from stream_dp.cli.budget_report import show_budget
from stream_dp.cli.output import OutputFormat, Printer
from stream_dp.release import Release


def _show_estimates(releases: list[Release]) -> None:
    from stream_dp.api import estimate

    published = [release for release in releases if release.status == "published"]
    if not published:
        return
    terminal.show("Small keys are mostly noise. Estimates take more of it out with each window, at no cost.", "bold")
    rows = [
        [f"{device}, {kind}", *(f"{each.stats['users']['value'][row]:.0f}" for each in series)]
        for row, device in enumerate(published[0].keys["device"])
        for kind, series in (("released", published), ("estimated", estimate(published)))
    ]
    terminal.show_table(["users who crashed", *(f"{each.end:%H:%M:%S}" for each in published)], rows, 1)
    terminal.show()


def demo(
    keep_running: Annotated[
        bool, typer.Option("--keep-running", help="Leave it up, with a budget that renews, until Ctrl-C.")
    ] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="Default: a free one.", show_default=False)] = 0,
) -> None:
    """Watch the whole service on synthetic telemetry, in about half a minute."""
    terminal.say("Starting the service. The first time, its kernels take a few seconds to compile.")
    from stream_dp.cli import telemetry
    from stream_dp.client import Client
    from stream_dp.engine.cluster.actors import Cluster
    from stream_dp.engine.serve.coordinator import Settings
    from stream_dp.engine.serve.service import Options, open_service
    from stream_dp.engine.warm_up import warm_up
    from stream_dp.privacy.bounding.open_windows import layouts_of
    from stream_dp.server.access import Access
    from stream_dp.server.listener import Listener
    from stream_dp.store.location import MEMORY, Location
    from stream_dp.store.redis.embedded import find_server

    spec, listener, done = (
        telemetry.spec(renew=keep_running),
        Listener(Access(), "127.0.0.1", port),
        threading.Event(),
    )
    warm_up(layouts_of(spec))
    with contextlib.ExitStack() as stack:
        if find_server():
            state = stack.enter_context(tempfile.TemporaryDirectory(prefix="stream-dp-demo-"))
        else:
            terminal.say("There is no redis-server on PATH, so the ledger and the shards stay in this process.")
            state = MEMORY
        ledger = stack.enter_context(Location(state, throwaway=True).open())
        service = stack.enter_context(open_service([spec], ledger, Options(Settings(Cluster(shards=2)))))
        stack.enter_context(listener.serve(service))
        client = stack.enter_context(Client(listener.url, retry_for=10))
        sender = threading.Thread(target=telemetry.send_until, args=[done, client], daemon=True)
        sender.start()
        stack.callback(sender.join)
        stack.callback(done.set)

        terminal.say(telemetry.story(keep_running))
        terminal.say(f"The dashboard, with all four metrics, is at {listener.dashboard_url}", "bold")
        terminal.say("")
        printer, seen, withheld = Printer(OutputFormat.TABLE), 0, False
        while keep_running or not withheld:
            service.check(0.1)
            for release in client.releases("demo", after=seen):
                seen = release.sequence or seen
                if release.metric == telemetry.PRINTED or release.status == "withheld":
                    printer.print(release)
                withheld |= release.metric == telemetry.COSTLY and release.status == "withheld"
        _show_estimates(list(client.releases("demo", metric=telemetry.SMALL)))
        show_budget(client.budgets()[0])
    terminal.say(f"The share of {telemetry.COSTLY} was spent, so its last window was withheld.")
    terminal.say("To browse the dashboard at leisure: stream-dp demo --keep-running")
    terminal.say("For your own events: stream-dp init FILE")
