# Resets worker-1, proves that it went down, and releases its workloads.
apiVersion: storage-based-remediation.medik8s.io/v1alpha1
kind: StorageBasedRemediation
metadata:
  # Do not use the node's name here: that would block Node Health Check for the node.
  name: fence-worker-1
  namespace: sbd-system
spec:
  nodeName: worker-1
  reason: ManualFencing
