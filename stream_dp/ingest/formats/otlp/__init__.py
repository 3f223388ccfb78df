"""OpenTelemetry log records, as OTLP/HTTP carries them."""
