"""Why a JWT lets nobody in."""


class BadToken(Exception):
    """The message follows "The token", and quotes nothing from it."""


class UnknownKey(BadToken):
    """The provider may have a newer key."""


class NotGranted(Exception):
    """The JWT is good, and no grant matches it."""
