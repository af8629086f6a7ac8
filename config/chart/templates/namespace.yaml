{{- with .Values.podSecurity.createNamespace }}
{{- if eq . $.Release.Namespace }}
{{- fail "podSecurity.createNamespace must differ from the release's namespace: leave out --namespace, or label that namespace yourself" }}
{{- end }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote . }}
  labels:
    pod-security.kubernetes.io/enforce: privileged
{{- end }}
