class StackError(Exception):
    """A part could not be installed or started. The message is for a person."""
