"""One transport for each kind of sink. To add a kind, subclass `SinkTransport` and list it in `_KINDS`."""

from contextlib import closing
from typing import Any

from swarmgate.config.models import Config
from swarmgate.config.sinks import SinkConfig
from swarmgate.sinks.transports.base import SinkTransport
from swarmgate.sinks.transports.file import FileTransport
from swarmgate.sinks.transports.otlp import OtlpTransport
from swarmgate.sinks.transports.splunk import SplunkTransport
from swarmgate.sinks.transports.syslog import SyslogTransport
from swarmgate.sinks.transports.webhook import WebhookTransport
from swarmgate.telemetry.posting import Poster

_KINDS: dict[str, type[SinkTransport[Any]]] = {
    "file": FileTransport,
    "webhook": WebhookTransport,
    "splunk": SplunkTransport,
    "syslog": SyslogTransport,
    "otlp": OtlpTransport,
}


def build(sink: SinkConfig, config: Config, poster: Poster) -> SinkTransport[Any]:
    return _KINDS[sink.kind](sink, config, poster)


def check(sink: SinkConfig, config: Config, poster: Poster) -> None:
    with closing(build(sink, config, poster)) as transport:
        transport.check()
