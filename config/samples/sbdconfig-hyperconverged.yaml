# Protects every node, with a block volume that those same nodes serve. One machine's death can stall both
# the storage and the API, so the timeout is long enough for the other nodes to survive that.
apiVersion: storage-based-remediation.medik8s.io/v1alpha1
kind: SBDConfig
metadata:
  name: default
  namespace: sbd-system
spec:
  sharedStorageClass: ceph-block
  sharedStorageVolumeMode: Block
  nodeSelector: {}
  sbdTimeoutSeconds: 60
