"""The child process of `heavy`: it calls what it is sent, and ends when its parent closes the connection or dies."""

from __future__ import annotations

import contextlib
import os
import sys
import traceback
from multiprocessing.connection import Connection

from stream_dp.errors import StreamDPError

_NICENESS = 10


def serve(connection: Connection) -> None:
    while True:
        try:
            connection.send((connection.recv()(), None))
        except StreamDPError as error:
            connection.send((None, error))
        except (EOFError, ConnectionError):
            return
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            kind = type(error).__name__
            print(f"a heavy read failed on {kind} at {place.filename}:{place.lineno}", file=sys.stderr)
            connection.send((None, RuntimeError(kind)))


if __name__ == "__main__":
    os.nice(_NICENESS)
    with contextlib.suppress(ConnectionError):
        serve(Connection(int(sys.argv[1])))
