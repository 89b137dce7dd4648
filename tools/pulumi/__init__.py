"""Pulumi's backend, stacks and provider plugins."""
