apiVersion: agentmoor.dev/v1alpha1
kind: MeshExport
metadata:
  name: local
spec:
  nats: {url: "nats://nats.mesh:4222"}
  include: ["nlp.*"]
  mode: Sidecar
