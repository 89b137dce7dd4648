"""Reaches devices over SSH."""
