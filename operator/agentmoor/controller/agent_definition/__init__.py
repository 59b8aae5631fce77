"""Reconciles AgentDefinition."""
