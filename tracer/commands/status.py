"""How a command ends."""

FAILED_CHECK = 1
WRONG_CALL = 2
INTERRUPTED = 130


class WrongCall(BaseException):
    """Ends the command with one line and status 2. Like SystemExit, it passes the script's `except Exception`."""
