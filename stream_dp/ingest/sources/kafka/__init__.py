"""A Kafka topic as a source of request bodies."""
