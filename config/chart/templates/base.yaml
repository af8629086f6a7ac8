{{- /* The rights and the admission policies are those of config/default, moved to our namespace. */}}
{{- $namespace := include "sbd.namespace" . }}
{{- range $path, $_ := .Files.Glob "base/*.yaml" }}
---
{{ regexReplaceAll "(: |\\[)sbd-system\\b" ($.Files.Get $path) "${1}\"sbd-system\"" | replace "sbd-system" $namespace }}
{{- end }}
