"""Cilium, as the pod network."""
