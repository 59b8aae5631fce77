"""Development tools behind ./dev. Not part of the package."""
