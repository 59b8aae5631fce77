"""The agentmoor command."""
