{{/* Short enough for a StatefulSet with a suffix, and fit for a Service whatever the release is called. */}}
{{- define "amoeba.name" -}}
{{- $name := .Release.Name | replace "." "-" -}}
{{- if not (hasPrefix "amoeba" $name) }}{{ $name = print "amoeba-" $name }}{{ end -}}
{{- $name | trunc 40 | trimAll "-" -}}
{{- end }}

{{- define "amoeba.secret" -}}
{{- .Values.secrets.existing | default (include "amoeba.name" .) -}}
{{- end }}

{{- define "amoeba.labels" -}}
app.kubernetes.io/name: amoeba
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The pods that have a coordinator, in either form. */}}
{{- define "amoeba.serverLabels" -}}
{{ include "amoeba.labels" . }}
app.kubernetes.io/component: server
{{- end }}

{{- define "amoeba.workerLabels" -}}
{{ include "amoeba.labels" . }}
app.kubernetes.io/component: worker
{{- end }}
