apiVersion: 1
providers:
  - { name: stream-dp, type: file, options: { path: /etc/grafana/provisioning/dashboards } }
