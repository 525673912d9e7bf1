from tests.support.quick import cli, no_spare_worker  # noqa: F401
