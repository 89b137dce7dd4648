"""Checks between keys, and of the files that keys name."""
