"""Keeps the services' logs within bounds."""


def rotate() -> None:
    """A chore."""
