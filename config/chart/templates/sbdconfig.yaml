{{- with .Values.config }}
apiVersion: storage-based-remediation.medik8s.io/v1alpha1
kind: SBDConfig
metadata:
  name: default
  namespace: {{ include "sbd.namespace" $ | quote }}
spec:
  {{- toYaml . | nindent 2 }}
{{- end }}
