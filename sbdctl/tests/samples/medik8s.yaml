apiVersion: storage-based-remediation.medik8s.io/v1alpha1
kind: StorageBasedRemediationConfig
metadata:
  name: workers
  namespace: openshift-workload-availability
spec:
  sharedStorageClass: cephfs
  watchdogPath: /dev/watchdog1
  sbrTimeoutSeconds: 45
  maxConsecutiveFailures: 7
---
apiVersion: remediation.medik8s.io/v1alpha1
kind: NodeHealthCheck
metadata:
  name: workers
spec:
  minHealthy: 51%
  selector:
    matchLabels:
      rack: "4"
  unhealthyConditions:
    - type: Ready
      status: "False"
      duration: 90s
  remediationTemplate:
    apiVersion: storage-based-remediation.medik8s.io/v1alpha1
    kind: StorageBasedRemediationTemplate
    name: sbd
    namespace: openshift-workload-availability
