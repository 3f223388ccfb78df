# These pods take events and serve readers. They do not use Ray, so they go on when its head is lost.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-dp-ingest
spec:
  replicas: 2
  # Two versions must not serve one ledger at once.
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: stream-dp, part: ingest }
  template:
    metadata:
      labels: { app: stream-dp, part: ingest }
    spec:
      terminationGracePeriodSeconds: 45
      # Kubernetes would otherwise set STREAM_DP_… variables of its own.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: stream-dp
          image: stream-dp:local
          args:
            [serve, /etc/stream-dp/spec.toml, --storage, /var/lib/stream-dp, --shards, "4", --host, 0.0.0.0, --ingest-only]
          env:
            - { name: STREAM_DP_REDIS, value: "redis://stream-dp-redis:6379" }
            - { name: STREAM_DP_REDIS_PASSWORD_FILE, value: /run/secrets/stream-dp/redis_password }
            - { name: STREAM_DP_INGEST_TOKENS_FILE, value: /run/secrets/stream-dp/ingest_tokens }
            - { name: STREAM_DP_READ_TOKENS_FILE, value: /run/secrets/stream-dp/read_tokens }
            - { name: STREAM_DP_ADMIN_TOKENS_FILE, value: /run/secrets/stream-dp/admin_tokens }
          ports:
            - { name: http, containerPort: 8000 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            failureThreshold: 18
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 8
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 8
          resources:
            requests: { cpu: "1", memory: 2Gi }
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: config, mountPath: /etc/stream-dp }
            - { name: secrets, mountPath: /run/secrets/stream-dp }
            - { name: storage, mountPath: /var/lib/stream-dp }
            - { name: notes, mountPath: /home/stream-dp/.local/state }
      volumes:
        - name: config
          configMap: { name: stream-dp }
        - name: secrets
          secret: { secretName: stream-dp }
        - name: storage
          persistentVolumeClaim: { claimName: stream-dp-storage }
        # The ledger's latest revision, so that a container that exits on a rolled-back ledger refuses it again.
        - name: notes
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: stream-dp
spec:
  selector: { app: stream-dp, part: ingest }
  ports:
    - { name: http, port: 8000 }
