"""What the `monok8s` command does to a running fleet: status, backup, restore and support."""
