# For a NodeHealthCheck's remediationTemplate.
apiVersion: storage-based-remediation.medik8s.io/v1alpha1
kind: StorageBasedRemediationTemplate
metadata:
  name: sbd
  namespace: sbd-system
  annotations:
    # Node Health Check then gives each remediation a generated name, and not the node's.
    remediation.medik8s.io/multiple-templates-support: "true"
spec:
  template:
    spec: {}
