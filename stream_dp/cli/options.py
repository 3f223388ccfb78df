"""Options that several commands have."""

from __future__ import annotations

import logging
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

import typer

from stream_dp.cli.output import OutputFormat
from stream_dp.errors import UsageError

if TYPE_CHECKING:
    from stream_dp.store.location import Location

log = logging.getLogger(__name__)

_LEDGER, _WORKERS = "The ledger", "Workers"
_PASSWORD_FILE = "STREAM_DP_REDIS_PASSWORD_FILE"

State = Annotated[
    str | None,
    typer.Option(
        metavar="DIR",
        envvar="STREAM_DP_STATE",
        help="Keep the ledger in this folder, or in `memory` for a trial. Default: your state directory.",
        rich_help_panel=_LEDGER,
    ),
]
Redis = Annotated[
    str | None,
    typer.Option(metavar="URL", envvar="STREAM_DP_REDIS", help="Keep it in your own Redis.", rich_help_panel=_LEDGER),
]
NewBudget = Annotated[
    bool,
    typer.Option(
        "--new-budget",
        help="Allow a budget to be created in that Redis, or a second ledger for a budget that you have used.",
        rich_help_panel=_LEDGER,
    ),
]
Storage = Annotated[
    str | None,
    typer.Option(
        metavar="DIR",
        envvar="STREAM_DP_STORAGE",
        help="Keep old releases, checkpoints and journals in this folder, or at s3://BUCKET/PATH. Default: where "
        "the ledger has them, or a folder in --state.",
        rich_help_panel=_LEDGER,
    ),
]
AssumeDurable = Annotated[
    bool,
    typer.Option(
        "--assume-durable",
        envvar="STREAM_DP_ASSUME_DURABLE",
        help="Trust a Redis that hides its settings. If it ever loses a write, the guarantee is void.",
        rich_help_panel=_LEDGER,
    ),
]
Amend = Annotated[
    bool,
    typer.Option("--amend", help="Accept a changed metric, from a later window on.", rich_help_panel=_LEDGER),
]
Ray = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS",
        envvar="STREAM_DP_RAY",
        help="Join this Ray cluster; `local` starts one, and `none` keeps shards in this process. Default: local, "
        "but `run` starts it only where that is faster.",
        rich_help_panel=_WORKERS,
    ),
]
Shards = Annotated[
    int | None,
    typer.Option(metavar="N", help="How many shards. Default: one a core, up to 8.", rich_help_panel=_WORKERS),
]
Memory = Annotated[
    str | None,
    typer.Option(
        metavar="SIZE",
        help="For the command and its shards on one machine, such as 2GiB. Default: 3/4 of the machine or container.",
        rich_help_panel=_WORKERS,
    ),
]
MaxCells = Annotated[
    int,
    typer.Option(
        metavar="N", help="The most (user, key) cells that a shard holds in memory.", rich_help_panel=_WORKERS
    ),
]
Url = Annotated[
    str | None,
    typer.Option("--url", metavar="URL", help="The service. Default: STREAM_DP_URL, or http://127.0.0.1:8000."),
]
RemoteUrl = Annotated[
    str | None,
    typer.Option("--url", metavar="URL", help="Ask a running service instead.", rich_help_panel=_LEDGER),
]
RetryFor = Annotated[
    float,
    typer.Option(metavar="SECONDS", min=0, help="How long to keep trying while the service is away or busy."),
]
FormatOption = Annotated[OutputFormat, typer.Option("--format", help="How to print releases.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def location(
    state: str | None,
    redis: str | None,
    new_budget: bool = False,
    storage: str | None = None,
    assume_durable: bool = False,
) -> Location:
    from stream_dp.store.location import Location

    if any("://" in word and "@" in word for word in sys.argv):
        log.warning("other users can see a password on the command line; put the URL in the environment")
    return Location(state, with_password(redis), new_budget, storage, assume_durable)


def with_password(url: str | None) -> str | None:
    """A Redis URL, with the password from the file that the environment names. One that is in the URL already wins."""
    if not url or not (file := os.environ.get(_PASSWORD_FILE)):
        return url
    try:
        password = Path(file).read_bytes().strip()
    except OSError as error:
        raise UsageError(f"{_PASSWORD_FILE} names {file}, which cannot be read: {error.strerror}") from None
    scheme, _, rest = url.partition("://")
    user, _, place = rest.rpartition("@")
    return url if ":" in user else f"{scheme}://{user}:{quote(password, safe='')}@{place}"


def check_one_source(url: str | None) -> None:
    """`--url` wins over a ledger named in the environment, but not over one named beside it."""
    if url is not None and any(word.startswith(("--state", "--redis", "--storage")) for word in sys.argv):
        raise UsageError("--url asks a service, and --state, --redis or --storage the ledger itself; pass only one")
