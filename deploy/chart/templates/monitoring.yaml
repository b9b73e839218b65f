{{- $labels := merge (include "amoeba.labels" . | fromYaml) .Values.monitoring.labels }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "amoeba.name" . }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{- include "amoeba.serverLabels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      path: /metrics
      authorization:
        credentials: {name: {{ include "amoeba.secret" . | quote }}, key: api-key}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "amoeba.name" . }}-dashboard
  labels: {{ merge $labels (dict "grafana_dashboard" "1") | toJson }}
data:
  amoeba.json: {{ .Files.Get "dashboard.json" | toJson }}
{{- end }}
