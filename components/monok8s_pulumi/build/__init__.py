"""Builds releases with Docker."""
