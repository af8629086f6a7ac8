# The agents' permissions. The policies in agent-policies.yaml further limit what they may write.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sbd-agent
  namespace: sbd-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sbd-agent
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  - apiGroups: [storage-based-remediation.medik8s.io]
    resources: [storagebasedremediations]
    verbs: [get, list, watch]
  - apiGroups: [storage-based-remediation.medik8s.io]
    resources: [storagebasedremediations/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sbd-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sbd-agent}
subjects:
  - {kind: ServiceAccount, name: sbd-agent, namespace: sbd-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sbd-agent
  namespace: sbd-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, patch]
  - apiGroups: [storage-based-remediation.medik8s.io]
    resources: [sbdconfigs]
    verbs: [list, watch]
  - apiGroups: [storage-based-remediation.medik8s.io]
    resources: [storagebasedremediations]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sbd-agent
  namespace: sbd-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sbd-agent}
subjects:
  - {kind: ServiceAccount, name: sbd-agent, namespace: sbd-system}
---
# The operator writes this Role's one rule, which names the nodes whose agents are observers.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sbd-observers
  namespace: sbd-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sbd-observers
  namespace: sbd-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sbd-observers}
subjects:
  - {kind: ServiceAccount, name: sbd-agent, namespace: sbd-system}
