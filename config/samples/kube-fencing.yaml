# kube-fencing's PodTemplates and annotations, where they are.
apiVersion: storage-based-remediation.medik8s.io/v1alpha1
kind: SBDConfig
metadata:
  name: default
  namespace: sbd-system
spec:
  powerFencing:
    kubeFencing: {namespace: fencing}
  automaticRemediation:
    unhealthyConditions: [] # Only Ready=Unknown counts, after fencing/timeout.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sbd-operator-jobs
  namespace: fencing
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sbd-operator-jobs}
subjects:
  - {kind: ServiceAccount, name: sbd-operator, namespace: sbd-system}
