"""Anthropic's Managed Agents."""
