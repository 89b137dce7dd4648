"""Rolling upgrades: the controller decides each step, and each node's agent runs it on its host."""
