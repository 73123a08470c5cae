"""Expected failures. Each is shown as one plain message that names the cause and the fix."""


class CabbageError(Exception):
    """An expected failure."""


class InputError(CabbageError):
    """Bad usage, settings or data, found before any paid call."""


class ServiceError(CabbageError):
    """A server that cabbage depends on can't be started or reached."""
