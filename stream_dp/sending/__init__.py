"""The sender's side of ingest, for `send` and `Client.send`.

The sender asks the service what the stream reads, cuts its input into rows as `run` would, and sends only those
cells. `batches` groups the rows, `delivery` gets each batch to the service once, and `kafka` follows a topic.
"""
