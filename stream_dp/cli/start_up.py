"""What the program does to start sooner. A library may not, since these settings hold for the whole process."""

from __future__ import annotations

import gc
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# scipy copies every name in numpy, which imports these two. Nothing that stream-dp calls uses them.
_UNUSED_OF_NUMPY = ("f2py", "testing")
# redis-py tries to import this for metrics of its own, which stream-dp never turns on.
_FOR_REDIS = "opentelemetry.sdk.metrics"
# numba tries to import this, to read a file of settings that is seldom there.
_FOR_NUMBA, _NUMBA_SETTINGS = "yaml", ".numba_config.yaml"


def configure_libraries() -> None:
    """Call it before any of them is imported."""
    # Imports make a great many objects that live for good, and collecting among them slows start-up.
    gc.set_threshold(50_000)
    # No matrix here is large, and OpenBLAS's threads would spin while the program starts.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # pydantic would read the metadata of every installed package to find its plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")


@contextmanager
def importing_the_engine() -> Iterator[None]:
    """For the imports of a command that needs numpy, scipy and numba."""
    gc.disable()
    unwanted = {_FOR_REDIS} if Path(_NUMBA_SETTINGS).exists() else {_FOR_REDIS, _FOR_NUMBA}
    hidden = unwanted - sys.modules.keys()
    try:
        # Python raises ImportError for a module that is listed as None.
        sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
        for name in _UNUSED_OF_NUMPY:
            _import_on_first_use("numpy", name)
        yield
    finally:
        for name in hidden:
            sys.modules.pop(name, None)
        gc.freeze()
        gc.enable()


def _import_on_first_use(package: str, name: str) -> None:
    parent, full_name = importlib.import_module(package), f"{package}.{name}"
    if full_name not in sys.modules and (spec := importlib.util.find_spec(full_name)) and spec.loader:
        spec.loader = importlib.util.LazyLoader(spec.loader)
        module = sys.modules[full_name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        setattr(parent, name, module)
