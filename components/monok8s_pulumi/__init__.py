"""Pulumi components that build, flash, form and upgrade a monok8s cluster."""
