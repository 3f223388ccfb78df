# Creates the budget. It stands apart from the other manifests, so that a wiped Redis is noticed.
apiVersion: batch/v1
kind: Job
metadata:
  name: stream-dp-register
spec:
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels: { app: stream-dp, part: register }
    spec:
      restartPolicy: OnFailure
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, seccompProfile: { type: RuntimeDefault } }
      # A new volume belongs to root, and Kubernetes ignores fsGroup on most ReadWriteMany ones. Where root may not
      # change the owner, the volume may be writable already; if it is not, registering says so.
      initContainers:
        - name: own-storage
          image: stream-dp:local
          command: [sh, -c, "chown 1000:1000 /var/lib/stream-dp || true"]
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL], add: [CHOWN] }
          volumeMounts:
            - { name: storage, mountPath: /var/lib/stream-dp }
      containers:
        - name: register
          image: stream-dp:local
          # This fixes the stream's partitions for life, at twice --shards or 16. Give the most shards you will need.
          args:
            [serve, /etc/stream-dp/spec.toml, --storage, /var/lib/stream-dp, --shards, "4", --new-budget, --register-only]
          env:
            - { name: STREAM_DP_REDIS, value: "redis://stream-dp-redis:6379" }
            - { name: STREAM_DP_REDIS_PASSWORD_FILE, value: /run/secrets/stream-dp/redis_password }
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: config, mountPath: /etc/stream-dp }
            - { name: secrets, mountPath: /run/secrets/stream-dp }
            - { name: storage, mountPath: /var/lib/stream-dp }
      volumes:
        - name: config
          configMap: { name: stream-dp }
        - name: secrets
          secret: { secretName: stream-dp }
        - name: storage
          persistentVolumeClaim: { claimName: stream-dp-storage }
