{{- if not .Values.workerPods }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "amoeba.name" . }}
  labels: {{- include "amoeba.serverLabels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  progressDeadlineSeconds: {{ add .Values.startupSeconds 600 }}
  {{- if .Values.gpus }}
  {{- /* A new pod may need the GPUs of an old one. */}}
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels: {{- include "amoeba.serverLabels" . | nindent 6 }}
  template: {{- include "amoeba.pod" (dict "root" . "role" "both") | nindent 4 }}
{{- end }}
