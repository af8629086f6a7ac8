# Uses the existing PodTemplates and annotations of kube-fencing, without moving them.
# In both objects, replace the namespace "fencing" with the one that holds your PodTemplates.
apiVersion: storage-based-remediation.medik8s.io/v1alpha1
kind: SBDConfig
metadata:
  name: default
  namespace: sbd-system
spec:
  powerFencing:
    kubeFencing: {namespace: fencing}
  automaticRemediation:
    unhealthyConditions: [] # A node is fenced only once Ready has been Unknown for fencing/timeout.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sbd-operator-jobs
  namespace: fencing
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sbd-operator-jobs}
subjects:
  - {kind: ServiceAccount, name: sbd-operator, namespace: sbd-system}
