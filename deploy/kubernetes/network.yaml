# Redis and Ray hold exact data. Only our own pods reach them; others reach the service's one port.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stream-dp-inside
spec:
  podSelector:
    matchLabels: { app: stream-dp }
  ingress:
    - from:
        - podSelector:
            matchLabels: { app: stream-dp }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stream-dp-http
spec:
  podSelector:
    matchLabels: { app: stream-dp }
    matchExpressions:
      - { key: part, operator: In, values: [ingest, service] }
  ingress:
    - ports:
        - port: 8000
