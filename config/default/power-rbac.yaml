# The permissions for power fencing. With kube-fencing, also bind this role in the namespace of the
# PodTemplates. Never bind it cluster-wide.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sbd-operator-jobs
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, create, delete]
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sbd-operator-jobs
  namespace: sbd-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sbd-operator-jobs}
subjects:
  - {kind: ServiceAccount, name: sbd-operator, namespace: sbd-system}
