# Every replica takes events and serves readers. One holds the lease and closes windows.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-dp
spec:
  replicas: 2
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
      securityContext: { runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000, seccompProfile: { type: RuntimeDefault } }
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
            - { name: shared-memory, mountPath: /dev/shm }
      volumes:
        - name: config
          configMap: { name: stream-dp }
        - name: secrets
          secret: { secretName: stream-dp }
        - name: storage
          persistentVolumeClaim: { claimName: stream-dp-storage }
        # For this pod's own Ray node. A container has only 64 MiB there otherwise.
        - name: shared-memory
          emptyDir: { medium: Memory, sizeLimit: 512Mi }
---
apiVersion: v1
kind: Service
metadata:
  name: stream-dp
spec:
  selector: { app: stream-dp, part: service }
  ports:
    - { name: http, port: 8000 }
---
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
    matchLabels: { app: stream-dp, part: service }
  ingress:
    - ports:
        - port: 8000
