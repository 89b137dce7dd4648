"""Plumbing that the node and the workstation share: errors, files, processes, HTTP, retries and input."""
