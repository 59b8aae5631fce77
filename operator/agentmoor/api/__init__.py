"""The custom resources: the one definition of every field, name and condition reason."""
