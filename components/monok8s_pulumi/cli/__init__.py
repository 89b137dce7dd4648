"""`monok8s`, the command on the workstation."""
