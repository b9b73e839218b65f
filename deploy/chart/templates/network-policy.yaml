{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "amoeba.name" . }}
  labels: {{- include "amoeba.serverLabels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "amoeba.serverLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}, {port: grpc}]
      {{- with .Values.networkPolicy.clients }}
      from: {{ toJson . }}
      {{- end }}
    {{- if .Values.workerPods }}
    - ports: [{port: grpc}]
      from:
        - podSelector:
            matchLabels: {{- include "amoeba.workerLabels" . | nindent 14 }}
---
{{- /* Activations are not authenticated, and use ports that the system picks. */}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "amoeba.name" . }}-worker
  labels: {{- include "amoeba.workerLabels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "amoeba.workerLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "amoeba.workerLabels" . | nindent 14 }}
    {{- end }}
{{- end }}
