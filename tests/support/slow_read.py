"""A heavy read that takes as long as a test likes. A worker process imports this module by its name."""

import os
import time
from pathlib import Path


def slow_read(folder, *_):
    """Leaves a file named after its process, and returns once the folder has one named `done`."""
    Path(folder, str(os.getpid())).touch()
    for _ in range(2000):
        if Path(folder, "done").exists():
            break
        time.sleep(0.05)
    return {"niceness": os.nice(0)}
