{{- $namespace := include "sbd.namespace" . | quote }}
{{- with .Values.monitoring }}
{{- if .serviceMonitor.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: sbd-operator-metrics
  namespace: {{ $namespace }}
  labels:
    app.kubernetes.io/name: sbd-operator
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: sbd-operator
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: sbd-operator
  namespace: {{ $namespace }}
  labels: {{ toJson .labels }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: sbd-operator
  endpoints:
    - {port: metrics, interval: {{ .interval }}}
{{- end }}
{{- if .podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: sbd-agent
  namespace: {{ $namespace }}
  labels: {{ toJson .labels }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: sbd-agent
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .interval }}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
{{- if .prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: sbd-operator
  namespace: {{ $namespace }}
  labels: {{ toJson .labels }}
spec:
  {{- $.Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: sbd-operator-dashboard
  namespace: {{ $namespace }}
  labels: {{ toJson .dashboard.labels }}
data:
  sbd-operator.json: |
    {{- $.Files.Get "monitoring/dashboard.json" | nindent 4 }}
{{- end }}
{{- end }}
