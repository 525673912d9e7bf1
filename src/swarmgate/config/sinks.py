"""The sinks that receive audit records. Each kind is a model, chosen by the one key that says where the sink is."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from swarmgate.config.references import Template, UrlTemplate, references
from swarmgate.config.units import NotBlank, Section

# The values of these keys are `Template`s, whose references are filled in only when they are used.
_OUTBOUND = frozenset({"url", "webhook", "splunk", "otlp", "headers", "secret", "token", "password", "metrics_token"})
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,31}")
SYSLOG_PORTS = {"tcp": 514, "tls": 6514}


def is_template(place: tuple[str | int, ...]) -> bool:
    """Say whether the setting at `place` is a `Template` of a sink, of `notify` or of `telemetry`."""
    if place[:1] == ("notify",):
        return place[-1] == "url"
    for section, depth in ((("audit", "sinks"), 3), (("telemetry", "traces"), 2), (("telemetry",), 1)):
        if place[: len(section)] == section:
            return len(place) > depth and place[depth] in _OUTBOUND
    return False


def templates_of(section: Section) -> list[str]:
    """Return the templates in a sink, in an entry of `notify`, in `telemetry`, or in its `traces`."""
    values = [value for key, value in section if key in _OUTBOUND and value]
    return [text for value in values for text in (value.values() if isinstance(value, dict) else [value])]


def _name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError("a sink's name is at most 32 letters, digits, dashes and underscores")
    return name


def _credential(text: str) -> str:
    if not references(text):
        raise ValueError("must not stand in the file; run `swarmgate secret set NAME` and write ${secret:NAME}")
    return text.strip()


def _syslog(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url.strip())
        plain = not (parts.path.strip("/") or parts.query or "@" in parts.netloc)
        if parts.scheme in SYSLOG_PORTS and parts.hostname and parts.port != 0 and plain:
            return f"{parts.scheme}://{parts.netloc}"
    raise ValueError("must be tls://HOST[:PORT] or tcp://HOST[:PORT]; UDP is not offered, as it loses records unseen")


SinkName = Annotated[str, BeforeValidator(str), AfterValidator(_name)]
Credential = Annotated[Template, AfterValidator(_credential)]


class SinkConfig(Section):
    kind: ClassVar[str]


class FileSink(SinkConfig):
    kind = "file"

    file: Path
    """A JSON Lines file to append to."""


class WebhookSink(SinkConfig):
    kind = "webhook"

    webhook: UrlTemplate
    """A URL that gets each batch as JSON Lines, signed as Standard Webhooks says."""
    secret: Credential
    """The signing secret: `whsec_` and base64, or any other text, which is used as it is."""
    headers: dict[str, Template] = Field(default_factory=dict)
    """Sent with every request to it."""


class SplunkSink(SinkConfig):
    kind = "splunk"

    splunk: UrlTemplate
    """An HTTP Event Collector, such as `https://splunk.example:8088`."""
    token: Credential
    """Its token."""
    index: str | None = None
    """The index that gets the events. By default, the token's own."""
    sourcetype: str = "swarmgate:audit"
    """The source type of every event."""


class SyslogSink(SinkConfig):
    kind = "syslog"

    syslog: Annotated[str, AfterValidator(_syslog)]
    """`tls://HOST` (port 6514) or `tcp://HOST` (port 514), with an optional port."""
    ca: Annotated[Path | None, NotBlank] = None
    """A PEM file of the only authorities to trust. By default, those trusted for HTTPS."""
    certificate: Path | None = None
    """A PEM file with the gateway's own certificate and key, for a server that asks for one."""
    password: Credential | None = None
    """The password of that key, if it is encrypted."""

    @model_validator(mode="after")
    def _certificates_need_tls(self) -> Self:
        if (self.ca or self.certificate) and self.syslog.startswith("tcp:"):
            raise ValueError("ca and certificate have no effect on tcp://; write tls://")
        return self


class OtlpSink(SinkConfig):
    kind = "otlp"

    otlp: UrlTemplate
    """An OTLP/HTTP endpoint, such as `http://localhost:4318`. `/v1/logs` is added unless it ends so."""
    headers: dict[str, Template] = Field(default_factory=dict)
    """Sent with every request to it."""


_KINDS = [model.kind for model in (FileSink, WebhookSink, SplunkSink, SyslogSink, OtlpSink)]


def _kind_of(value: Any) -> str | None:
    if isinstance(value, SinkConfig):
        return value.kind
    kinds = [kind for kind in _KINDS if isinstance(value, dict) and kind in value]
    return kinds[0] if len(kinds) == 1 else None


AnySink = Annotated[
    Annotated[FileSink, Tag("file")]
    | Annotated[WebhookSink, Tag("webhook")]
    | Annotated[SplunkSink, Tag("splunk")]
    | Annotated[SyslogSink, Tag("syslog")]
    | Annotated[OtlpSink, Tag("otlp")],
    Discriminator(
        _kind_of,
        custom_error_type="connector_kind",  # `errors.mistakes` explains this type with the nearest valid key.
        custom_error_message=f"a sink needs exactly one of: {', '.join(_KINDS)}",
    ),
]
