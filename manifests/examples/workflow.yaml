apiVersion: agentmoor.dev/v1alpha1
kind: WorkflowBundle
metadata:
  name: triage
spec:
  source: {configMap: {name: triage-bundles}}
  allowRun: true
  profile: demo
  config: {configMapRef: {name: triage, key: deployment.yaml}}
  approvers: {configMapRef: {name: triage, key: approvers.json}}
  keySecretRef: {name: triage-key}
  evidence: {storage: {size: 1Gi}, retention: 720h}
