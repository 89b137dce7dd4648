"""Types and decisions that touch no process, file or API."""
