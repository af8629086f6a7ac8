# Name this template in the remediationTemplate of a NodeHealthCheck.
apiVersion: storage-based-remediation.medik8s.io/v1alpha1
kind: StorageBasedRemediationTemplate
metadata:
  name: sbd
  namespace: sbd-system
  annotations:
    # With this, Node Health Check gives each remediation a generated name instead of the node's name.
    remediation.medik8s.io/multiple-templates-support: "true"
spec:
  template:
    spec: {}
