# If Node Health Check is installed, it gets the permissions of every ClusterRole that has this label.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sbd-node-health-check
  labels:
    rbac.ext-remediation/aggregate-to-ext-remediation: "true"
rules:
  - apiGroups: [storage-based-remediation.medik8s.io]
    resources: [storagebasedremediationtemplates]
    verbs: [get, list, watch]
  - apiGroups: [storage-based-remediation.medik8s.io]
    resources: [storagebasedremediations]
    verbs: [get, list, watch, create, update, patch, delete]
