apiVersion: v1
kind: ServiceAccount
metadata:
  name: sbd-operator
  namespace: sbd-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sbd-operator
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [nodes/status, pods/status]
    verbs: [patch]
  # The kubelets' Leases. A Role in kube-node-lease would do, but an overlay's `namespace` would move it.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  - apiGroups: [storage-based-remediation.medik8s.io]
    resources: [sbdconfigs, storagebasedremediations, etcdmemberships]
    verbs: [get, list, watch]
  - apiGroups: [storage-based-remediation.medik8s.io]
    resources: [sbdconfigs/status, storagebasedremediations/status, etcdmemberships/status]
    verbs: [update]
  - apiGroups: [storage-based-remediation.medik8s.io]
    resources: [storagebasedremediations, storagebasedremediations/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sbd-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sbd-operator}
subjects:
  - {kind: ServiceAccount, name: sbd-operator, namespace: sbd-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sbd-operator
  namespace: sbd-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list, watch, create, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, watch]
  # Only an Event says why a DaemonSet cannot create its pods.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [sbd-etcd, sbd-inventory]
    verbs: [get]
  # The key that authenticates the agents' datagrams. The operator creates it by server-side apply, because RBAC
  # can limit only that kind of create to one name.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [sbd-peer-keys]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch, create, patch]
  - apiGroups: [storage-based-remediation.medik8s.io]
    resources: [storagebasedremediations]
    verbs: [create, delete]
  - apiGroups: [storage-based-remediation.medik8s.io]
    resources: [sbdincidents]
    verbs: [get, list, create, update, delete]
  - apiGroups: [storage-based-remediation.medik8s.io]
    resources: [sbdconfigs/finalizers]
    verbs: [update]
  # The operator lists the observers in the Role sbd-observers. It also needs the verb `act` itself,
  # because RBAC lets it grant only permissions that it has.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles]
    resourceNames: [sbd-observers]
    verbs: [list, watch, patch]
  - apiGroups: [storage-based-remediation.medik8s.io]
    resources: [observers]
    verbs: [act]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sbd-operator
  namespace: sbd-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sbd-operator}
subjects:
  - {kind: ServiceAccount, name: sbd-operator, namespace: sbd-system}
