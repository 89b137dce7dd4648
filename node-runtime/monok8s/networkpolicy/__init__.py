"""Enforces NetworkPolicy on the bridge network. See docs/explanation/networking.md."""
