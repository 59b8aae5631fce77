"""ConfigMaps, git, OCI and directories, each read as a file tree."""
