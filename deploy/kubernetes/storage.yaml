# Old releases, checkpoints and journals. The service and Ray's workers all write here, so it needs a class of
# volume that many nodes can mount. For S3 instead, see docs/operations.md.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: stream-dp-storage
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 100Gi }
