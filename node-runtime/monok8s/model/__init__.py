"""Typed values and pure decisions. Nothing here touches a process, a disk or the API."""
