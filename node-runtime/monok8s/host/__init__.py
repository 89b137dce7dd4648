"""The thin layer that touches a node's processes, files and disk."""
