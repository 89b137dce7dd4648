"""What every other package needs of the workstation: the source, boards, cache, project and keys."""
