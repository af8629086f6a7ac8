{{- /* Installs the RBAC rules and admission policies of config/default, in the chart's namespace. */}}
{{- $namespace := include "sbd.namespace" . }}
{{- range $path, $_ := .Files.Glob "base/*.yaml" }}
---
{{ regexReplaceAll "(: |\\[)sbd-system\\b" ($.Files.Get $path) "${1}\"sbd-system\"" | replace "sbd-system" $namespace }}
{{- end }}
