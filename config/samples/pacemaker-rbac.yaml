# A service account and a token for fence_sbd_k8s. Anyone who has the token can reset nodes.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sbd-pacemaker
  namespace: sbd-system
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: sbd-pacemaker
  namespace: sbd-system
  annotations:
    kubernetes.io/service-account.name: sbd-pacemaker
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sbd-pacemaker
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
  - {apiGroups: [storage-based-remediation.medik8s.io], resources: [storagebasedremediations], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sbd-pacemaker
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sbd-pacemaker}
subjects:
  - {kind: ServiceAccount, name: sbd-pacemaker, namespace: sbd-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sbd-pacemaker
  namespace: sbd-system
rules:
  - {apiGroups: [storage-based-remediation.medik8s.io], resources: [storagebasedremediations], verbs: [create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sbd-pacemaker
  namespace: sbd-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sbd-pacemaker}
subjects:
  - {kind: ServiceAccount, name: sbd-pacemaker, namespace: sbd-system}
