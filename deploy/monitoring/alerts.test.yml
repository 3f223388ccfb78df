# promtool test rules deploy/monitoring/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: the service is down only when all its processes are
    interval: 1m
    input_series:
      - { series: 'up{job="stream-dp",instance="a"}', values: 0x20 }
      - { series: 'up{job="stream-dp",instance="b"}', values: 1x9 0x10 }
    alert_rule_test:
      - { eval_time: 9m, alertname: StreamDPDown, exp_alerts: [] }
      - eval_time: 13m
        alertname: StreamDPDown
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No stream-dp process answers with its figures. Check the service, its Redis and the token.

  - name: a budget that ends early alerts once until its period is over, and one that is merely used up does not
    interval: 1m
    input_series:
      - { series: 'stream_dp_budget_ends_early{budget="short",instance="a"}', values: 1x30 }
      - { series: 'stream_dp_budget_ends_early{budget="short",instance="b"}', values: 1x30 }
      - { series: 'stream_dp_budget_period_end_timestamp_seconds{budget="short"}', values: 1200x30 }
      - { series: 'stream_dp_budget_ends_early{budget="prepaid"}', values: 0x30 }
      - { series: 'stream_dp_budget_left_ratio{budget="prepaid"}', values: 0x30 }
      - { series: 'stream_dp_budget_period_end_timestamp_seconds{budget="prepaid"}', values: 1200x30 }
    alert_rule_test:
      - eval_time: 10m
        alertname: StreamDPBudgetEndsEarly
        exp_alerts:
          - exp_labels: { severity: warning, budget: short }
            exp_annotations:
              summary: A share of budget short runs out before the period ends. See `stream-dp budget`.
      - { eval_time: 25m, alertname: StreamDPBudgetEndsEarly, exp_alerts: [] }

  - name: a withheld window alerts, also if a published one has followed it
    interval: 1m
    input_series:
      - { series: 'stream_dp_last_release_withheld{stream="s",metric="spent"}', values: 0x4 1x30 }
      - { series: 'stream_dp_last_release_withheld{stream="s",metric="renewed"}', values: 0x35 }
      - { series: 'stream_dp_releases_total{stream="s",metric="renewed",status="withheld"}', values: 0x4 1x30 }
      - { series: 'stream_dp_releases_total{stream="s",metric="renewed",status="published"}', values: 0+1x35 }
    alert_rule_test:
      - { eval_time: 3m, alertname: StreamDPWindowWithheld, exp_alerts: [] }
      - eval_time: 6m
        alertname: StreamDPWindowWithheld
        exp_alerts:
          - exp_labels: { severity: critical, stream: s, metric: spent }
            exp_annotations:
              summary: A window of s/spent was withheld. Its release gives the reason.
          - exp_labels: { severity: critical, stream: s, metric: renewed }
            exp_annotations:
              summary: A window of s/renewed was withheld. Its release gives the reason.
      - eval_time: 30m
        alertname: StreamDPWindowWithheld
        exp_alerts:
          - exp_labels: { severity: critical, stream: s, metric: spent }
            exp_annotations:
              summary: A window of s/spent was withheld. Its release gives the reason.

  - name: a release that stays overdue alerts, and a slow one does not
    interval: 1m
    input_series:
      - { series: 'stream_dp_release_overdue_seconds{stream="s",metric="stuck"}', values: 0+60x10 }
      - { series: 'stream_dp_release_overdue_seconds{stream="s",metric="slow"}', values: 0 0 0 0 70 130 190 0 0 }
    alert_rule_test:
      - eval_time: 6m
        alertname: StreamDPReleaseOverdue
        exp_alerts:
          - exp_labels: { severity: critical, stream: s, metric: stuck }
            exp_annotations:
              summary: The releases of s/stuck are 6m 0s behind. Unless that is falling, check the lease and the shards.

  - name: lasting lag alerts, and the lag of several shards is not added up
    interval: 1m
    input_series:
      - { series: 'stream_dp_shard_lag_bytes{stream="behind",shard="0"}', values: 70000000x10 }
      - { series: 'stream_dp_shard_lag_bytes{stream="busy",shard="0"}', values: 40000000x10 }
      - { series: 'stream_dp_shard_lag_bytes{stream="busy",shard="1"}', values: 40000000x10 }
    alert_rule_test:
      - { eval_time: 3m, alertname: StreamDPShardLag, exp_alerts: [] }
      - eval_time: 6m
        alertname: StreamDPShardLag
        exp_alerts:
          - exp_labels: { severity: warning, stream: behind }
            exp_annotations:
              summary: A shard of behind is more than 64 MiB behind its log. Add shards or workers.

  - name: late and rejected rows alert by their part of all rows, over all causes
    interval: 1m
    input_series:
      - { series: 'stream_dp_rows_total{stream="slow",fate="accepted"}', values: 0+900x30 }
      - { series: 'stream_dp_rows_total{stream="slow",fate="late"}', values: 0+100x30 }
      - { series: 'stream_dp_rows_total{stream="slow",fate="rejected",cause="ahead"}', values: 0+5x30 }
      - { series: 'stream_dp_rows_total{stream="broken",fate="accepted"}', values: 0+950x30 }
      - { series: 'stream_dp_rows_total{stream="broken",fate="late"}', values: 0+36x30 }
      - { series: 'stream_dp_rows_total{stream="broken",fate="rejected",cause="ahead"}', values: 0+7x30 }
      - { series: 'stream_dp_rows_total{stream="broken",fate="rejected",cause="unreadable"}', values: 0+7x30 }
      - { series: 'stream_dp_rows_total{stream="idle",fate="accepted"}', values: 0+0x30 }
      - { series: 'stream_dp_rows_total{stream="idle",fate="late"}', values: 0+0x30 }
    alert_rule_test:
      - eval_time: 20m
        alertname: StreamDPManyLateRows
        exp_alerts:
          - exp_labels: { severity: warning, stream: slow }
            exp_annotations:
              summary: Over 5% of the rows for slow come late. Raise grace, or send sooner.
      - eval_time: 20m
        alertname: StreamDPManyRejectedRows
        exp_alerts:
          - exp_labels: { severity: warning, stream: broken }
            exp_annotations:
              summary: Over 1% of the rows for broken are rejected. The replies to senders say why.

  - name: a single row that overload made late alerts, and an ordinary late one does not
    interval: 1m
    input_series:
      - { series: 'stream_dp_rows_total{stream="busy",fate="late",cause="overload"}', values: 0x4 1x10 }
      - { series: 'stream_dp_rows_total{stream="tardy",fate="late",cause=""}', values: 0x4 1x10 }
    alert_rule_test:
      - eval_time: 6m
        alertname: StreamDPOverloaded
        exp_alerts:
          - exp_labels: { severity: critical, stream: busy }
            exp_annotations:
              summary: Rows for busy came in time but were held past their seal. Add capacity.

  - name: a Redis that is filling up alerts long before it is full, and a disk that is as full does not yet
    interval: 1m
    input_series:
      - { series: 'stream_dp_space_used_bytes{kind="memory",place="redis:6379"}', values: 75x19 99x10 }
      - { series: 'stream_dp_space_limit_bytes{kind="memory",place="redis:6379"}', values: 100x30 }
      - { series: 'stream_dp_space_used_bytes{kind="disk",place="/files"}', values: 75x30 }
      - { series: 'stream_dp_space_limit_bytes{kind="disk",place="/files"}', values: 100x30 }
    alert_rule_test:
      - { eval_time: 15m, alertname: StreamDPFull, exp_alerts: [] }
      - eval_time: 15m
        alertname: StreamDPNearlyFull
        exp_alerts:
          - exp_labels: { severity: warning, kind: memory, place: "redis:6379" }
            exp_annotations:
              summary: The memory at redis:6379 is filling up. Add more before senders are refused.
      - eval_time: 23m
        alertname: StreamDPFull
        exp_alerts:
          - exp_labels: { severity: critical, kind: memory, place: "redis:6379" }
            exp_annotations:
              summary: The memory at redis:6379 is full. Windows close without the refused events.

  - name: a storage that keeps failing alerts, and one failed write does not
    interval: 1m
    input_series:
      - { series: stream_dp_storage_failing, values: 0 1 0x8 1x10 }
    alert_rule_test:
      - { eval_time: 4m, alertname: StreamDPStorageFailing, exp_alerts: [] }
      - eval_time: 16m
        alertname: StreamDPStorageFailing
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Writes to storage fail, so the log grows and some releases wait. The service's log says why.

  - name: a change that two processes report in one scrape alerts once, and clears after five minutes
    interval: 1m
    input_series:
      - series: 'stream_dp_estimate_change{instance="a",stream="s",metric="m",stat="count",key_region="eu"}'
        values: _ -1 stale
      - series: 'stream_dp_estimate_change{instance="b",stream="s",metric="m",stat="count",key_region="eu"}'
        values: _ -1 stale
    alert_rule_test:
      - eval_time: 4m
        alertname: StreamDPValueChanged
        exp_alerts:
          - exp_labels: { severity: info, stream: s, metric: m, stat: count, key_region: eu }
            exp_annotations:
              summary: The count of s/m is well below what was predicted. The labels give the key.
      - eval_time: 8m
        alertname: StreamDPValueChanged
