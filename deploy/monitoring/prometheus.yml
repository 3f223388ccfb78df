global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

# A credentials file holds one token. While a secret lists several, give Prometheus a file of its own.
scrape_configs:
  - job_name: stream-dp
    authorization: { credentials_file: /run/secrets/admin_tokens }
    static_configs: [{ targets: ["stream-dp:8000"] }]

  - job_name: stream-dp-releases
    metrics_path: /metrics/releases
    authorization: { credentials_file: /run/secrets/read_tokens }
    static_configs: [{ targets: ["stream-dp:8000"] }]

  - job_name: stream-dp-estimates
    metrics_path: /metrics/releases
    params: { estimates: ["true"] }
    authorization: { credentials_file: /run/secrets/read_tokens }
    static_configs: [{ targets: ["stream-dp:8000"] }]
