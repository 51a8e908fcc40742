"""The exceptions that stand for a user's mistake and not for a bug."""


class InputError(Exception):
    """A path, file, flag or setting that cannot be used. The message names it."""


class DamageError(InputError):
    """Something stored cannot be read, or is not what was written."""


class MissingExtraError(ImportError):
    """An optional dependency is not installed. The message gives the command."""
