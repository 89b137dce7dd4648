"""What the workstation reads and changes through a cluster's API."""
