{{- define "sbd.namespace" -}}
{{ .Values.podSecurity.createNamespace | default .Release.Namespace }}
{{- end }}

{{- define "sbd.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{/* Renders as an empty string unless the cluster is OpenShift. */}}
{{- define "sbd.openshift" -}}
{{- $choice := toString .Values.openshift.enabled }}
{{- if or (eq $choice "true") (and (eq $choice "auto") (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}true{{ end }}
{{- end }}

{{- define "sbd.securityContext" -}}
runAsNonRoot: true
{{- if not (include "sbd.openshift" .) }}
runAsUser: 65532
{{- end }}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* The pod settings that the operator and the uninstall hook share. */}}
{{- define "sbd.pod" -}}
enableServiceLinks: false
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.operator.nodeSelector | toJson }}
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 10}
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 10}
  {{- range .Values.operator.tolerations }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
