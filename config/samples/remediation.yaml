# Resets worker-1, proves that it went down, and releases its workloads.
apiVersion: storage-based-remediation.medik8s.io/v1alpha1
kind: StorageBasedRemediation
metadata:
  name: worker-1
  namespace: sbd-system
spec:
  reason: ManualFencing
