# One Redis and no replica: failing over to a replica can forget a charge.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: stream-dp-redis
spec:
  serviceName: stream-dp-redis
  replicas: 1
  selector:
    matchLabels: { app: stream-dp, part: redis }
  template:
    metadata:
      labels: { app: stream-dp, part: redis }
    spec:
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, runAsUser: 999, fsGroup: 999, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: redis
          image: redis:7.2
          command:
            - sh
            - -c
            - |
              exec redis-server /etc/stream-dp/redis.conf - <<END
              requirepass $REDISCLI_AUTH
              END
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: { name: stream-dp, key: redis_password }
          ports:
            - containerPort: 6379
          readinessProbe:
            exec:
              command: [sh, -c, "redis-cli ping | grep -q PONG"]
          resources:
            requests: { cpu: "1", memory: 4Gi }
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: config, mountPath: /etc/stream-dp }
      volumes:
        - name: config
          configMap: { name: stream-dp }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: stream-dp-redis
spec:
  clusterIP: None
  selector: { app: stream-dp, part: redis }
  ports:
    - port: 6379
