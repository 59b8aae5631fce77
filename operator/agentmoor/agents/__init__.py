"""Tree to project to plan. Pure: no network and no Kubernetes."""
