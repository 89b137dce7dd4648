"""`ctl`, the command on a node. These modules only parse arguments and print."""
