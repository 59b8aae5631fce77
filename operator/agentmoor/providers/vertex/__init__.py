"""Vertex AI Agent Engine."""
