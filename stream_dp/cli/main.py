"""The `stream-dp` program: its commands, and how errors and signals become exit codes."""

from __future__ import annotations

import gc
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from stream_dp.cli import (
    budget,
    compare,
    demo,
    export,
    init,
    plan,
    report,
    rollup,
    run,
    send,
    serve,
    subscribe,
    terminal,
    tune,
)
from stream_dp.cli.start_up import configure_libraries
from stream_dp.errors import StreamDPError

_COMMANDS: list[Callable[..., None]] = [
    demo.demo,
    init.init,
    plan.plan,
    report.report,
    tune.tune,
    run.run,
    serve.serve,
    send.send,
    subscribe.subscribe,
    export.export,
    rollup.rollup,
    compare.compare,
    budget.budget,
]


def _app(arguments: Sequence[str]) -> typer.Typer:
    """Typer is slow to make a command's options, so it gets only the command that is named, if one is."""
    app = typer.Typer(
        name="stream-dp",
        no_args_is_help=True,
        add_completion=False,
        # Typer's own tracebacks show local variables, which may hold events.
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_program)
    for command in [each for each in _COMMANDS if each.__name__ in arguments[:1]] or _COMMANDS:
        app.command()(command)
    return app


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"stream-dp {version('stream-dp')}")
        raise typer.Exit


def _program(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Differentially private windowed aggregates of event streams, under one budget.

    Start with `stream-dp demo`.

    Exit codes: 0 done, 1 a service failed, 2 bad spec, arguments or input,
    3 a window is withheld, or a budget is below `--fail-below`.
    """


_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def _stop(number: int, _: object) -> None:
    """Unwind once. A second Ctrl-C would cut short the cleaning up, and strand Ray or Redis."""
    for each in _STOP_SIGNALS:
        signal.signal(each, lambda *_: None)
    raise terminal.Stopped(number)


def main() -> None:
    configure_libraries()
    terminal.set_up()
    for number in _STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)
    try:
        _app(sys.argv[1:])(prog_name="stream-dp")
    except StreamDPError as error:
        terminal.say(f"error: {error}", "red")
        sys.exit(error.exit_code)
    except terminal.Stopped as stopped:
        sys.exit(128 + stopped.signal)
    except OSError as error:
        terminal.say(f"error: {error.filename or 'output'}: {error.strerror or error}", "red")
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    finally:
        # Or Python would look through them all on its way out.
        gc.freeze()
