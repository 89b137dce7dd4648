"""Writes the media that start a board's installer."""
