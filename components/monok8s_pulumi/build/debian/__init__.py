"""Debian's packages: which ones a project has pinned, and how they reach a build."""
