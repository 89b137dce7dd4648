"""The VPP pod."""
