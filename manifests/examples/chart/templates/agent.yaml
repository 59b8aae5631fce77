apiVersion: agentmoor.dev/v1alpha1
kind: AgentDefinition
metadata:
  name: {{ .Release.Name }}
spec:
  model: {{ quote .Values.model }}
  system: {{ quote .Values.prompt }}
  outputs: {configMapName: {{ .Release.Name }}-ids}
