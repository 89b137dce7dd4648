"""Optional programs that a release carries."""
