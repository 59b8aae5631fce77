"""A Kubernetes operator that keeps hosted AI agents, and the MCP tools they call, matching git."""

__version__ = "0.1.0"
