"""The rollout: a controller decides, and each node's agent has its host do the work."""
