"""OpenTelemetry log records, as OTLP/HTTP carries them."""

# The key with which an export request starts, in JSON.
OTLP_MARK = b'"resourceLogs"'
