{{- /* Agents need their permissions to disarm, so this hook makes `helm uninstall` wait until they have disarmed. */}}
{{- $namespace := include "sbd.namespace" . | quote }}
{{- define "sbd.teardown" -}}
name: sbd-teardown
namespace: {{ include "sbd.namespace" . | quote }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "sbd.teardown" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "sbd.teardown" . | nindent 2 }}
rules:
  - apiGroups: [storage-based-remediation.medik8s.io]
    resources: [sbdconfigs]
    verbs: [list, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "sbd.teardown" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sbd-teardown}
subjects:
  - {kind: ServiceAccount, name: sbd-teardown, namespace: {{ $namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "sbd.teardown" . | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  template:
    spec:
      serviceAccountName: sbd-teardown
      restartPolicy: Never
      {{- include "sbd.pod" . | nindent 6 }}
      containers:
        - name: teardown
          image: {{ include "sbd.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/sbdctl, teardown, --yes, --namespace, {{ $namespace }}]
          resources: {{ toJson .Values.operator.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            {{- include "sbd.securityContext" . | nindent 12 }}
