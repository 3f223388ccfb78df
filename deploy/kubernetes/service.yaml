# One of these pods holds the lease and closes windows, and the other stands by. Both exit if Ray's head is lost,
# so senders and readers are led to those of ingest.yaml.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-dp
spec:
  replicas: 2
  # Two versions must not serve one ledger at once.
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: stream-dp, part: service }
  template:
    metadata:
      labels: { app: stream-dp, part: service }
    spec:
      terminationGracePeriodSeconds: 45
      # Kubernetes would otherwise set STREAM_DP_… variables of its own.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: stream-dp
          image: stream-dp:local
          args: [serve, /etc/stream-dp/spec.toml, --storage, /var/lib/stream-dp, --shards, "4", --host, 0.0.0.0]
          env:
            - { name: STREAM_DP_RAY, value: "stream-dp-ray-head-svc:6379" }
            - { name: RAY_AUTH_MODE, value: token }
            - name: RAY_AUTH_TOKEN
              valueFrom:
                secretKeyRef: { name: stream-dp, key: ray_token }
            - { name: RAY_USAGE_STATS_ENABLED, value: "0" }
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
            - { name: shared-memory, mountPath: /dev/shm }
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
        # For this pod's own Ray node. A container has only 64 MiB there otherwise.
        - name: shared-memory
          emptyDir: { medium: Memory, sizeLimit: 512Mi }
