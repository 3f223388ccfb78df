"""The command line: a module for each command, put together in `main`.

Commands import what they need when they run, so that `--help` is quick. All text goes out through `terminal`.
"""
