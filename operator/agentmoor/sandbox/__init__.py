"""An embedded control plane and a simulated Anthropic API, for the demo and the tests."""
