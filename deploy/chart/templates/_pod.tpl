{{/* A list of words for a container. Kubernetes would expand $(NAME) in them. */}}
{{- define "amoeba.words" -}}
{{- toJson . | replace "$" "$$" -}}
{{- end }}

{{/* Shell text for the coordinator of a worker's pod: each takes the next `workerPods` of them. */}}
{{- define "amoeba.coordinatorAddress" -}}
{{- $name := print (include "amoeba.name" .) "-coordinator" -}}
"{{ $name }}-$((POD_INDEX / {{ .Values.workerPods }})).{{ $name }}.{{ .Release.Namespace }}.svc:50051"
{{- end }}

{{/*
A pod's template. Takes the chart's context as `root`, and a `role`: "coordinator", "worker" or "both".
*/}}
{{- define "amoeba.pod" -}}
{{- $root := .root -}}
{{- $values := $root.Values -}}
{{- $serves := ne .role "worker" -}}
{{- $computes := ne .role "coordinator" -}}
{{- $placement := ternary $values $values.coordinator $computes -}}
{{- $labels := include (ternary "amoeba.serverLabels" "amoeba.workerLabels" $serves) $root | fromYaml -}}
{{- /* For Services to stop sending requests before a coordinator refuses them. */ -}}
{{- $notice := 5 -}}
{{- $drained := add $notice $values.drainSeconds -}}

{{- $args := list $values.model -}}
{{- if $serves -}}
  {{- $args = append $args "--host=0.0.0.0" -}}
  {{- $args = append $args (print "--drain-timeout=" $values.drainSeconds) -}}
{{- end -}}
{{- if $computes -}}
  {{- $args = append $args (ternary "--device=cuda" "--device=cpu" (gt (int $values.gpus) 0)) -}}
  {{- if $values.volumes.offload }}{{ $args = append $args "--offload-dir=/offload" }}{{ end -}}
{{- else -}}
  {{- $args = append $args (print "--remote-workers=" (mul $values.workerPods (max $values.gpus 1))) -}}
{{- end -}}
{{- /* The coordinator counts on one worker in a pod without GPUs, however many NUMA nodes it has. */ -}}
{{- if and (not $serves) (not $values.gpus) }}{{ $args = append $args "--workers=1" }}{{ end -}}
{{- $args = concat $args $values.args (ternary $values.serverArgs list $serves) -}}

{{- $resources := deepCopy ($placement.resources | default dict) -}}
{{- if and $computes $values.gpus -}}
  {{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" $values.gpus)) -}}
{{- end -}}
{{- $tag := print $root.Chart.AppVersion (ternary "-cuda" "-cpu" (gt (int $values.gpus) 0)) -}}
{{- $secret := include "amoeba.secret" $root -}}

metadata:
  labels: {{ merge $labels $values.podLabels | toJson }}
  {{- /* Secrets are read at start, so new ones need new pods. */}}
  annotations: {{ merge (dict "checksum/secrets" (toJson $values.secrets | sha256sum)) $values.podAnnotations | toJson }}
spec:
  automountServiceAccountToken: false
  enableServiceLinks: false
  terminationGracePeriodSeconds: {{ add $drained 10 }}
  imagePullSecrets: {{ toJson $values.image.pullSecrets }}
  nodeSelector: {{ toJson $placement.nodeSelector }}
  tolerations: {{ toJson $placement.tolerations }}
  affinity: {{ toJson $placement.affinity }}
  {{- if and $computes $values.runtimeClassName }}
  runtimeClassName: {{ quote $values.runtimeClassName }}
  {{- end }}
  topologySpreadConstraints:
    - topologyKey: kubernetes.io/hostname
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{ toJson $labels }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: amoeba
      image: {{ print $values.image.repository ":" ($values.image.tag | default $tag) | quote }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      {{- if $serves }}
      command: [amoeba, serve]
      {{- else }}
      {{- /* Users' words reach the shell only as its arguments. */}}
      {{- $join := print "exec amoeba serve --join " (include "amoeba.coordinatorAddress" $root) ` "$@"` }}
      command: {{ include "amoeba.words" (list "sh" "-c" $join "sh") }}
      {{- end }}
      args: {{ include "amoeba.words" $args }}
      env:
        - {name: HOME, value: /tmp}
        - {name: HF_HOME, value: /models/huggingface}
        - name: HF_TOKEN
          valueFrom:
            secretKeyRef: {name: {{ quote $secret }}, key: hub-token, optional: true}
        - name: AMOEBA_API_KEY
          valueFrom:
            secretKeyRef: {name: {{ quote $secret }}, key: api-key}
        {{- if and $serves $computes }}
        {{- /* These workers have no peers outside the pod. */}}
        - {name: UCX_NET_DEVICES, value: lo}
        - {name: NCCL_SOCKET_IFNAME, value: lo}
        {{- else }}
        - name: AMOEBA_WORKER_TOKEN
          valueFrom:
            secretKeyRef: {name: {{ quote $secret }}, key: worker-token}
        {{- end }}
        {{- if not $serves }}
        - name: POD_INDEX
          valueFrom:
            fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
        {{- end }}
        {{- if not $computes }}
        {{- /* NVIDIA's base image would otherwise be handed every GPU of its node. */}}
        - {name: NVIDIA_VISIBLE_DEVICES, value: void}
        {{- end }}
        {{- range $values.env }}
        - {{ toJson . }}
        {{- end }}
      resources: {{ toJson $resources }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      {{- if $serves }}
      {{- include "amoeba.serverProbes" $root | nindent 6 }}
      {{- else }}
      {{- include "amoeba.workerProbes" $root | nindent 6 }}
      {{- end }}
      lifecycle:
        preStop:
          {{- /* Workers outlast a coordinator that drains, and exit when it does. */}}
          sleep: {seconds: {{ ternary $notice $drained $serves }}}
      volumeMounts:
        - {name: models, mountPath: /models}
        - {name: tmp, mountPath: /tmp}
        {{- if $computes }}
        - {name: shm, mountPath: /dev/shm}
        {{- end }}
        {{- if and $computes $values.volumes.offload }}
        - {name: offload, mountPath: /offload}
        {{- end }}
  volumes:
    - {{ merge (dict "name" "models") ($values.volumes.models | default (dict "emptyDir" dict)) | toJson }}
    - {name: tmp, emptyDir: {}}
    {{- if $computes }}
    - name: shm
      emptyDir: {medium: Memory, sizeLimit: {{ $values.sharedMemory }}}
    {{- end }}
    {{- if and $computes $values.volumes.offload }}
    - {{ merge (dict "name" "offload") $values.volumes.offload | toJson }}
    {{- end }}
{{- end }}
