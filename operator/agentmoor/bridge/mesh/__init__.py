"""The agents of an OpenAgentMesh as a toolset."""
