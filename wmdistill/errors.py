"""The one exception that stands for a user's mistake and not for a bug."""


class InputError(Exception):
    """A path, file, flag or setting that cannot be used. The message names it."""
