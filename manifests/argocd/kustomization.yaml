# Add this component to the kustomization that installs Argo CD.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - {name: agentmoor-plugin, files: [plugin.yaml]}
patches:
  - path: argocd-cm.yaml
  - path: repo-server.yaml
