# Uses the watchdog without shared storage. An API outage that lasts 60 s resets every node.
apiVersion: storage-based-remediation.medik8s.io/v1alpha1
kind: SBDConfig
metadata:
  name: default
  namespace: sbd-system
spec:
  diskless: true
