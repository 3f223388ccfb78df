"""The HTTP service, as a thin layer over `engine.serve`.

`listener` runs the web server, and `access` checks `tokens` and `origins`. Senders take a `shortcut` past the
framework, and their bodies (`uploads`) pass `admission` on their way to the intake. Readers get stored releases from
the `routes`, or as they come from a stream's `feed`. What takes long to compute is left to `heavy`.
"""
