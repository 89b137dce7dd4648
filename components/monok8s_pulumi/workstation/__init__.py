"""What the workstation does for a stack: builds, keys, SSH and the lab. Nothing here imports Pulumi."""
