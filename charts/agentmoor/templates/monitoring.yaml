{{- define "agentmoor.monitoringMetadata" -}}
{{ include "agentmoor.metadata" . }}
  {{- with .Values.monitoring.labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "agentmoor.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: agentmoor
    matchExpressions:
      - key: app.kubernetes.io/instance
        operator: In
        values:
          - {{ quote .Release.Name }}
          {{- range .Values.shards }}
          - {{ printf "%s-%s" $.Release.Name . | quote }}
          {{- end }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
{{- if .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "agentmoor.monitoringMetadata" . | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "agentmoor.monitoringMetadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  agentmoor.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
