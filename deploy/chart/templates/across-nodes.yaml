{{- if .Values.workerPods }}
{{- range $role, $pods := dict "coordinator" 1 "worker" .Values.workerPods }}
{{- $name := print (include "amoeba.name" $) "-" $role }}
{{- $labels := include (ternary "amoeba.workerLabels" "amoeba.serverLabels" (eq $role "worker")) $ }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  {{- if not $.Values.autoscaling.enabled }}
  replicas: {{ mul $.Values.replicas $pods }}
  {{- end }}
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template: {{- include "amoeba.pod" (dict "root" $ "role" $role) | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  clusterIP: None
  {{- /* A coordinator is not ready until its workers have found it. */}}
  publishNotReadyAddresses: true
  selector: {{- $labels | nindent 4 }}
{{- end }}
{{- end }}
