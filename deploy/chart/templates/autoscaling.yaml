{{- if .Values.autoscaling.enabled }}
{{- $name := include "amoeba.name" . }}
{{- $pods := int .Values.workerPods }}
{{- $scaling := .Values.autoscaling }}
{{- if gt (int $scaling.minReplicas) (int $scaling.maxReplicas) }}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas." }}
{{- end }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}
  labels: {{- include "amoeba.serverLabels" . | nindent 4 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: {{ ternary "StatefulSet" "Deployment" (gt $pods 0) }}
    name: {{ $name }}{{ if $pods }}-coordinator{{ end }}
  minReplicas: {{ $scaling.minReplicas }}
  maxReplicas: {{ $scaling.maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric: {name: amoeba_queued_sequences}
        target: {type: AverageValue, averageValue: {{ quote $scaling.queuedSequences }}}
{{- if $pods }}
{{- /*
Workers follow the number of coordinators: the autoscaler divides that by its target and rounds up.
It counts in thousandths, and ignores changes of up to a tenth, so only small numbers come out exact.
*/}}
{{- $thousandths := div (add 999 $pods) $pods }}
{{- $most := mul $scaling.maxReplicas $pods }}
{{- if or (gt (int $scaling.maxReplicas) 9) (le (mul $scaling.maxReplicas 1000) (mul (sub $most 1) $thousandths)) }}
{{- fail (printf "Workers cannot follow %v replicas of %d pods each. Lower autoscaling.maxReplicas." $scaling.maxReplicas $pods) }}
{{- end }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}-worker
  labels: {{- include "amoeba.workerLabels" . | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: {{ $name }}-worker}
  minReplicas: {{ mul $scaling.minReplicas $pods }}
  maxReplicas: {{ $most }}
  metrics:
    - type: External
      external:
        metric:
          name: kube_statefulset_replicas
          selector:
            matchLabels: {statefulset: {{ $name }}-coordinator}
        target: {type: AverageValue, averageValue: {{ $thousandths }}m}
{{- end }}
{{- end }}
