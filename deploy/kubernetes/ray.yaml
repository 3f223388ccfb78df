# Needs the KubeRay operator, 1.6 or later. Its default probes ask Ray's dashboard, which this image does not have.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: stream-dp-ray
spec:
  rayVersion: "2.61.0"
  # Or KubeRay would leave running pods on their old image.
  upgradeStrategy: { type: Recreate }
  headGroupSpec:
    rayStartParams:
      num-cpus: "0"
      num-gpus: "0"
      include-dashboard: "false"
      object-store-memory: "800000000"
      node-ip-address: $POD_IP
    template:
      metadata:
        labels: &labels { app: stream-dp, part: ray }
      spec:
        automountServiceAccountToken: false
        securityContext: { runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, seccompProfile: { type: RuntimeDefault } }
        containers:
          - name: ray-head
            image: stream-dp:local
            env: &environment
              - { name: RAY_AUTH_MODE, value: token }
              - name: RAY_AUTH_TOKEN
                valueFrom:
                  secretKeyRef: { name: stream-dp, key: ray_token }
              - { name: RAY_USAGE_STATS_ENABLED, value: "0" }
              - name: POD_IP
                valueFrom:
                  fieldRef: { fieldPath: status.podIP }
            ports:
              - { name: gcs-server, containerPort: 6379 }
            readinessProbe: &raylet
              exec:
                command: [sh, -c, "grep -qx raylet /proc/[0-9]*/comm"]
              initialDelaySeconds: 20
              failureThreshold: 6
            livenessProbe: *raylet
            resources:
              limits: { cpu: "1", memory: 2Gi }
            securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
            volumeMounts:
              - &mount { name: shared-memory, mountPath: /dev/shm }
        volumes:
          - &shared-memory
            name: shared-memory
            emptyDir: { medium: Memory, sizeLimit: 1Gi }
  workerGroupSpecs:
    - groupName: shards
      replicas: 2
      minReplicas: 1
      maxReplicas: 64
      rayStartParams:
        num-gpus: "0"
        object-store-memory: "800000000"
        node-ip-address: $POD_IP
      template:
        metadata:
          labels: *labels
        spec:
          automountServiceAccountToken: false
          securityContext: { runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, seccompProfile: { type: RuntimeDefault } }
          containers:
            - name: ray-worker
              image: stream-dp:local
              env: *environment
              readinessProbe: *raylet
              livenessProbe: *raylet
              resources:
                limits: { cpu: "2", memory: 8Gi }
              securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
              volumeMounts:
                - *mount
                - { name: storage, mountPath: /var/lib/stream-dp }
          volumes:
            - *shared-memory
            - name: storage
              persistentVolumeClaim: { claimName: stream-dp-storage }
