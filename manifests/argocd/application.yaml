apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: team
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://example.com/agents.git
    targetRevision: main
    path: .
    plugin:
      name: agentmoor
      env:
        - {name: SPEC, value: "outputs: {configMapName: team-ids}, interval: 10m"}
  destination:
    server: https://kubernetes.default.svc
    namespace: agents
  syncPolicy:
    automated: {prune: true, selfHeal: true}
