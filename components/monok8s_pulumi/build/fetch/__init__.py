"""Downloads what a build needs, and pins it."""
