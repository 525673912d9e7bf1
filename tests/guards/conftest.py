from tests.pipeline.conftest import up  # noqa: F401
