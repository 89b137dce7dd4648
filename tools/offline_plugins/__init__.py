"""Replacements for the `command` and `docker` plugins, for machines that cannot download them."""
