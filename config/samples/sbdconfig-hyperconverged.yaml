# Every node, on a raw volume served by those same nodes. One machine's death can stall both the
# storage and the API, so the others must be able to wait that out.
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
