"""The error that the command line prints without a traceback."""


class UserError(Exception):
    """Something that the user can put right. The message says what was found and what to do."""
