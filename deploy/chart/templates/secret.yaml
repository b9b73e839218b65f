{{- $secrets := .Values.secrets }}
{{- if not $secrets.existing }}
{{- /* Random secrets last through upgrades. */}}
{{- $old := lookup "v1" "Secret" .Release.Namespace (include "amoeba.name" .) | dig "data" dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "amoeba.name" . }}
  labels: {{- include "amoeba.labels" . | nindent 4 }}
data:
  {{- range $key, $given := dict "api-key" $secrets.apiKey "worker-token" $secrets.workerToken }}
  {{ $key }}: {{ coalesce (b64enc $given) (get $old $key) (randAlphaNum 32 | b64enc) | quote }}
  {{- end }}
  {{- with $secrets.hubToken }}
  hub-token: {{ b64enc . | quote }}
  {{- end }}
{{- else if or $secrets.apiKey $secrets.workerToken $secrets.hubToken }}
{{- fail "secrets.existing replaces the other secrets. Put them in that Secret, or leave it unset." }}
{{- end }}
