"""The workstation's own files: the source, boards, cache, project and keys."""
