{{/* A coordinator listens once its model is downloaded, and is ready once its workers have loaded. */}}
{{- define "amoeba.serverProbes" -}}
ports:
  - {name: http, containerPort: 8000}
  - {name: grpc, containerPort: 50051}
startupProbe:
  httpGet: {path: /health, port: http}
  periodSeconds: 5
  failureThreshold: {{ div .Values.startupSeconds 5 }}
livenessProbe:
  httpGet: {path: /health, port: http}
  timeoutSeconds: 5
readinessProbe:
  httpGet: {path: /ready, port: http}
  periodSeconds: 5
{{- end }}

{{/*
Workers have no port to ask, so their coordinator is asked whether it lists the pod. That must not
wait for the other workers, or an update that replaces one pod at a time would never get past the
first. A coordinator that does not answer is no reason to restart a worker.
*/}}
{{- define "amoeba.workerProbes" -}}
{{- $ask := print "status=$(amoeba status --json --server " (include "amoeba.coordinatorAddress" .) ")" -}}
{{- $listed := `printf %s "$status" | grep -qF "\"$(uname -n)\""` -}}
{{- $joined := list "sh" "-c" (print $ask " && " $listed) -}}
startupProbe:
  exec: {command: {{ toJson $joined }}}
  timeoutSeconds: 20
  failureThreshold: {{ div .Values.startupSeconds 10 }}
livenessProbe:
  exec: {command: {{ toJson (list "sh" "-c" (print $ask " || exit 0; " $listed)) }}}
  timeoutSeconds: 20
  periodSeconds: 30
  failureThreshold: 4
readinessProbe:
  exec: {command: {{ toJson $joined }}}
  timeoutSeconds: 20
{{- end }}
