# Resets worker-1, proves that it went down, and releases its workloads.
apiVersion: storage-based-remediation.medik8s.io/v1alpha1
kind: StorageBasedRemediation
metadata:
  # Not the name of the node: a remediation with that name blocks Node Health Check for the node.
  name: fence-worker-1
  namespace: sbd-system
spec:
  nodeName: worker-1
  reason: ManualFencing
