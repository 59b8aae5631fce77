# A base. It has no installation id, so that two clusters cannot share one by accident:
# see ../examples/kustomize.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - agentmoor.yaml
