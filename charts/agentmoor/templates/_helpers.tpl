{{- define "agentmoor.name" -}}
{{- ternary .Release.Name (printf "%s-agentmoor" .Release.Name) (contains "agentmoor" .Release.Name) | trunc 53 | trimSuffix "-" -}}
{{- end }}

{{- define "agentmoor.selector" -}}
app.kubernetes.io/name: agentmoor
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "agentmoor.labels" -}}
{{ include "agentmoor.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "agentmoor.metadata" -}}
name: {{ include "agentmoor.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "agentmoor.labels" . | nindent 2 }}
{{- end }}

{{- define "agentmoor.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- /* The webhook's name, or nothing if it is off. */}}
{{- define "agentmoor.webhook" -}}
{{- if and .Values.bridges.enabled .Values.bridges.sidecarInjection (not .Values.watchNamespaces) }}
{{- include "agentmoor.name" . }}-webhook
{{- end }}
{{- end }}
