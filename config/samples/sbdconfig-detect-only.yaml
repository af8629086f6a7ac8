# Arms no watchdog. After a few days, status.detection shows what sbdTimeoutSeconds this cluster needs.
apiVersion: storage-based-remediation.medik8s.io/v1alpha1
kind: SBDConfig
metadata:
  name: default
  namespace: sbd-system
spec:
  sharedStorageClass: shared
  detectOnlyMode: Enabled
