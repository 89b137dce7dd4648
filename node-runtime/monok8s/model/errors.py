class Failure(Exception):
    """A fault for the operator: the message names the cause and the fix, and is shown without a traceback."""
