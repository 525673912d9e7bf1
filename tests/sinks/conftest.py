from tests.sinks.receivers import receiver, shop  # noqa: F401
from tests.support.quick import no_spare_worker, prompt_shutdown  # noqa: F401
