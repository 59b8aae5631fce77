apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: agents
  namespace: flux-system
spec:
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./agents
  targetNamespace: agents
  interval: 10m
  prune: true
  wait: true  # without it, Flux reports success before any agent is deployed
