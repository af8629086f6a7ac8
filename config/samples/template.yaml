# For a NodeHealthCheck's remediationTemplate.
apiVersion: storage-based-remediation.medik8s.io/v1alpha1
kind: StorageBasedRemediationTemplate
metadata:
  name: sbd
  namespace: sbd-system
spec:
  template:
    spec: {}
