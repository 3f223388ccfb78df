"""`stream-dp serve`."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from stream_dp.cli import options, terminal
from stream_dp.engine.limits import Limits, memory_size

_HTTP, _LOG = "HTTP", "The event log"


def serve(
    specs: Annotated[list[Path], typer.Argument(metavar="SPEC…", help="A TOML file for each stream.")],
    host: Annotated[
        str, typer.Option(help="Other than loopback, it needs tokens.", rich_help_panel=_HTTP)
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.", rich_help_panel=_HTTP)] = 8000,
    tls_cert: Annotated[Path | None, typer.Option(help="Serve HTTPS with this chain.", rich_help_panel=_HTTP)] = None,
    tls_key: Annotated[Path | None, typer.Option(help="Its private key.", rich_help_panel=_HTTP)] = None,
    allow_origin: Annotated[
        list[str] | None,
        typer.Option(metavar="ORIGIN", help="Let its web pages send events. May be repeated.", rich_help_panel=_HTTP),
    ] = None,
    max_body: Annotated[
        int,
        typer.Option(metavar="BYTES", help="The largest body, also once decompressed.", rich_help_panel=_HTTP),
    ] = Limits.body_bytes,
    max_subscribers: Annotated[
        int, typer.Option(metavar="N", help="The most open subscriptions.", rich_help_panel=_HTTP)
    ] = Limits.subscribers,
    state: options.State = None,
    redis: options.Redis = None,
    storage: options.Storage = None,
    assume_durable: options.AssumeDurable = False,
    new_budget: options.NewBudget = False,
    amend: options.Amend = False,
    register_only: Annotated[
        bool,
        typer.Option("--register-only", help="Pin the specs in the ledger, and exit.", rich_help_panel="The ledger"),
    ] = False,
    logs: Annotated[
        list[str] | None,
        typer.Option(
            "--log",
            metavar="URL",
            envvar="STREAM_DP_LOGS",
            help="Keep the event log on this Redis, not the ledger's. Repeat it for several.",
            rich_help_panel=_LOG,
        ),
    ] = None,
    forget_logs: Annotated[
        bool, typer.Option("--forget-logs", help="Go on without logs that are gone.", rich_help_panel=_LOG)
    ] = False,
    max_backlog: Annotated[
        int,
        typer.Option(metavar="BYTES", help="Past this much in a log, senders get 429.", rich_help_panel=_LOG),
    ] = Limits.backlog_bytes,
    ingest_only: Annotated[
        bool,
        typer.Option("--ingest-only", help="Never close windows, and so need no Ray.", rich_help_panel="Workers"),
    ] = False,
    ray: options.Ray = None,
    shards: options.Shards = None,
    memory: options.Memory = None,
    max_cells: options.MaxCells = Limits.cells,
) -> None:
    """Take events over HTTP, and publish each window's release when it closes."""
    from stream_dp.analysis.plan import make_plan
    from stream_dp.engine.cluster.actors import Cluster
    from stream_dp.engine.serve.coordinator import Settings
    from stream_dp.engine.serve.service import Options, open_service, register
    from stream_dp.server.access import Access
    from stream_dp.server.admin_token import admin_token_in
    from stream_dp.server.listener import Listener
    from stream_dp.spec.load import load_spec
    from stream_dp.store.location import default_state
    from stream_dp.user_state import sharing_token

    loaded = [load_spec(path) for path in specs]
    for spec in loaded:
        for warning in make_plan(spec).warnings:
            terminal.say(f"warning: {spec.source}: {warning}", "yellow")
    limits = Limits(max_body, max_backlog, max_cells, max_subscribers, memory=memory_size(memory))
    chosen = Options(Settings(Cluster(ray, shards), limits), logs or (), forget_logs, ingest_only, amend)
    location = options.location(state, redis, new_budget, storage, assume_durable)
    if register_only:
        with location.open() as ledger:
            register(loaded, ledger, chosen)
        return
    access = Access.from_environment(specs=loaded, origins=allow_origin or ())
    listener = Listener(access, host, port, tls_cert, tls_key)
    for warning in access.warnings([spec.stream.name for spec in loaded]):
        terminal.say(f"warning: {warning}", "yellow")
    try:
        with location.open() as ledger, open_service(loaded, ledger, chosen) as service, ExitStack() as stack:
            if access.is_open:
                token = admin_token_in(default_state() if location.redis else location.folder)
                access.use_admin_token(token)
                stack.enter_context(sharing_token(listener.url, token))
            stack.enter_context(listener.serve(service))
            terminal.say(f"the dashboard is at {listener.dashboard_url}")
            terminal.say(f"serving {', '.join(service.streams)} at {listener.url}")
            service.wait()
    except terminal.Stopped:
        terminal.say("stopped")
