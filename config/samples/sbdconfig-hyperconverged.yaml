# Protects every node, with a block volume that those same nodes serve. One machine's death can stall both
# the storage and the API, so the nodes rely on their peers, which need UDP port 8082 open between the nodes.
apiVersion: storage-based-remediation.medik8s.io/v1alpha1
kind: SBDConfig
metadata:
  name: default
  namespace: sbd-system
spec:
  sharedStorageClass: ceph-block
  sharedStorageVolumeMode: Block
  nodeSelector: {}
  peerWitness: true
  hyperconverged: true
