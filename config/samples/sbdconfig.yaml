# Protects every worker node. Name a storage class that offers ReadWriteMany volumes.
apiVersion: storage-based-remediation.medik8s.io/v1alpha1
kind: SBDConfig
metadata:
  name: default
  namespace: sbd-system
spec:
  sharedStorageClass: shared
