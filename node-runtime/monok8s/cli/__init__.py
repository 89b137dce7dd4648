"""`ctl`, the command on a node."""
