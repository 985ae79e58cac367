"""The exit statuses of the commands, and the error for a wrong command line."""

FAILED_CHECK = 1
USAGE_ERROR = 2
INTERRUPTED = 130


class UsageError(BaseException):
    """Ends the command with one line and status 2. Like SystemExit, it passes the script's `except Exception`."""
