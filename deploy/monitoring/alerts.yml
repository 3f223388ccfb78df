# Every process of a service reports the same figures, so each rule takes their maximum and never their sum.
groups:
  - name: stream-dp
    rules:
      - alert: StreamDPDown
        expr: max(up{job="stream-dp"}) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No stream-dp process answers with its figures. Check the service, its Redis and the token.

      # It follows the projection and not the part left, which falls to nothing in every well-planned period.
      - alert: StreamDPBudgetEndsEarly
        expr: >
          max by (budget) (stream_dp_budget_ends_early) == 1
          and max by (budget) (stream_dp_budget_period_end_timestamp_seconds) > time()
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A share of budget {{ $labels.budget }} runs out before the period ends. See `stream-dp budget`.

      # The counter catches a withheld window that a published one followed between two scrapes.
      - alert: StreamDPWindowWithheld
        expr: >
          max by (stream, metric) (stream_dp_last_release_withheld) == 1
          or max by (stream, metric) (increase(stream_dp_releases_total{status="withheld"}[10m])) > 0
        labels: { severity: critical }
        annotations:
          summary: A window of {{ $labels.stream }}/{{ $labels.metric }} was withheld. Its release gives the reason.

      - alert: StreamDPReleaseOverdue
        expr: max by (stream, metric) (stream_dp_release_overdue_seconds) > 120
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: >-
            The releases of {{ $labels.stream }}/{{ $labels.metric }} are {{ $value | humanizeDuration }} behind.
            Unless that is falling, check the lease and the shards.

      - alert: StreamDPShardLag
        expr: max by (stream) (stream_dp_shard_lag_bytes) > 64 * 1024 * 1024
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A shard of {{ $labels.stream }} is more than 64 MiB behind its log. Add shards or workers.

      - record: stream_fate:stream_dp_rows:rate10m
        expr: sum by (stream, fate) (max by (stream, fate, cause) (rate(stream_dp_rows_total[10m])))

      - alert: StreamDPManyLateRows
        expr: >
          sum by (stream) (stream_fate:stream_dp_rows:rate10m{fate="late"})
          / sum by (stream) (stream_fate:stream_dp_rows:rate10m) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over 5% of the rows for {{ $labels.stream }} come late. Raise grace, or send sooner.

      - alert: StreamDPOverloaded
        expr: sum by (stream) (increase(stream_dp_rows_total{cause=~".*overload"}[10m])) > 0
        labels: { severity: critical }
        annotations:
          summary: Rows for {{ $labels.stream }} came in time but were held past their seal. Add capacity.

      - alert: StreamDPManyRejectedRows
        expr: >
          sum by (stream) (stream_fate:stream_dp_rows:rate10m{fate="rejected"})
          / sum by (stream) (stream_fate:stream_dp_rows:rate10m) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over 1% of the rows for {{ $labels.stream }} are rejected. The replies to senders say why.

      - record: place:stream_dp_space_used:ratio
        expr: max by (kind, place) (stream_dp_space_used_bytes / stream_dp_space_limit_bytes)

      - alert: StreamDPNearlyFull
        expr: >
          place:stream_dp_space_used:ratio{kind="memory"} > 0.7 or place:stream_dp_space_used:ratio{kind="disk"} > 0.8
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The {{ $labels.kind }} at {{ $labels.place }} is filling up. Add more before senders are refused.

      - alert: StreamDPFull
        expr: place:stream_dp_space_used:ratio >= 0.98
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The {{ $labels.kind }} at {{ $labels.place }} is full. Windows close without the refused events.

      - alert: StreamDPStorageFailing
        expr: max(max_over_time(stream_dp_storage_failing[2m])) == 1
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: Writes to storage fail, so the log grows and some releases wait. The service's log says why.

      # Noise alone flags a steady key about once in 2,000 windows. With many keys, select those that matter.
      - alert: StreamDPValueChanged
        expr: max without (instance, job) (last_over_time(stream_dp_estimate_change[5m]))
        labels: { severity: info }
        annotations:
          summary: >-
            The {{ $labels.stat }} of {{ $labels.stream }}/{{ $labels.metric }} is well
            {{ if gt $value 0.0 }}above{{ else }}below{{ end }} what was predicted. The labels give the key.
