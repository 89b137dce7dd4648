"""UEFI: what the selector in image/uefi shares with a node."""
