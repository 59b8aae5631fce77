{{- with $webhook := include "agentmoor.webhook" . }}
{{- $name := include "agentmoor.name" $ }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $webhook }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "agentmoor.labels" $ | nindent 4 }}
spec:
  selector:
    {{- include "agentmoor.selector" $ | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $webhook }}
  labels:
    {{- include "agentmoor.labels" $ | nindent 4 }}
webhooks:
  - name: inject.agentmoor.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail  # a labelled pod never starts without its sidecar
    # The operator fills in caBundle. A field that is absent here is no difference to Argo CD.
    clientConfig:
      service: {name: {{ $webhook }}, namespace: {{ quote $.Release.Namespace }}, path: /inject, port: 443}
    objectSelector:
      matchExpressions:
        - {key: agentmoor.dev/inject, operator: Exists}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $webhook }}
  labels:
    {{- include "agentmoor.labels" $ | nindent 4 }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ $webhook }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $webhook }}
  labels:
    {{- include "agentmoor.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $webhook }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
