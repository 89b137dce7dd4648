"""All that can change on a running node."""
