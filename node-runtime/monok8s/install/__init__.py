"""The installer, which flashes a disk."""
