apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../install
images:
  - {name: agentmoor, newName: registry.example.com/agentmoor}
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: agentmoor, namespace: agentmoor-system}
      spec:
        template:
          spec:
            containers:
              - name: operator
                env:
                  - {name: AGENTMOOR_INSTALLATION_ID, value: staging}
                  - {name: IMAGE, value: "registry.example.com/agentmoor:0.1.0"}  # for bridges
