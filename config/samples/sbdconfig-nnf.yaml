# Marks a degraded node in the resources of Near Node Flash, which has two ways to do that. Keep only the entry
# of degradeMarks that your system uses. The ClusterRole lets the operator set those fields.
apiVersion: storage-based-remediation.medik8s.io/v1alpha1
kind: SBDConfig
metadata:
  name: default
  namespace: sbd-system
spec:
  sharedStorageClass: shared
  degradeMarks:
    - {group: nnf.cray.hpe.com, kind: NnfNode, namespace: "{node}", name: nnf-nlc, field: status.fenced, value: true}
    - {group: dataworkflowservices.github.io, kind: Storage, namespace: default, name: "{node}", field: spec.state, value: Disabled}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sbd-operator-marks
rules:
  - {apiGroups: [nnf.cray.hpe.com], resources: [nnfnodes/status], verbs: [patch]}
  - {apiGroups: [dataworkflowservices.github.io], resources: [storages], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sbd-operator-marks
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sbd-operator-marks}
subjects:
  - {kind: ServiceAccount, name: sbd-operator, namespace: sbd-system}
