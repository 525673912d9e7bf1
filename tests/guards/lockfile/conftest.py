from tests.support.quick import cli  # noqa: F401
