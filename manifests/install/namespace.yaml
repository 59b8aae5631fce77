apiVersion: v1
kind: Namespace
metadata:
  name: agentmoor-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
