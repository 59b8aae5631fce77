apiVersion: v2
name: agentmoor
description: Keeps hosted AI agents, and the MCP tools they call, matching git
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
