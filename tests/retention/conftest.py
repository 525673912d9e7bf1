from tests.sinks.receivers import receiver, shop  # noqa: F401
