"""Where input comes from: files, request bodies and tables (`inputs`), and Kafka.

Each is cut into pieces that a worker can read apart from the rest.
"""
