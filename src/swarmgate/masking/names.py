"""The names under which private values stand."""

from swarmgate.masking.keys import _built_in, _words


def kind_of(name: str) -> str:
    """The kind of data that a name such as `dateOfBirth` stands for, or an empty string."""
    return _built_in(_words(name))
