from tests.support.quick import cli, no_spare_worker, prompt_shutdown  # noqa: F401
