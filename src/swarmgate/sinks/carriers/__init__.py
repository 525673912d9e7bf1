"""One carrier for each kind of sink."""

from contextlib import closing
from typing import Any

from swarmgate.config.models import Config
from swarmgate.config.sinks import SinkConfig
from swarmgate.sinks.carriers.base import Carrier
from swarmgate.sinks.carriers.file import File
from swarmgate.sinks.carriers.otlp import Otlp
from swarmgate.sinks.carriers.splunk import Splunk
from swarmgate.sinks.carriers.syslog import Syslog
from swarmgate.sinks.carriers.webhook import Webhook
from swarmgate.telemetry.posting import Poster

_KINDS: dict[str, type[Carrier[Any]]] = {
    "file": File,
    "webhook": Webhook,
    "splunk": Splunk,
    "syslog": Syslog,
    "otlp": Otlp,
}


def build(sink: SinkConfig, config: Config, poster: Poster) -> Carrier[Any]:
    return _KINDS[sink.kind](sink, config, poster)


def check(sink: SinkConfig, config: Config, poster: Poster) -> None:
    with closing(build(sink, config, poster)) as carrier:
        carrier.check()
