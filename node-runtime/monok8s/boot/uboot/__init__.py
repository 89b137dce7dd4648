"""U-Boot: its scripts and its environment."""
