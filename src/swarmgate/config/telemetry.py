"""The `telemetry` section."""

from typing import Annotated, Literal

from pydantic import Field

from swarmgate.config.references import Template, UrlTemplate
from swarmgate.config.sinks import Credential
from swarmgate.config.units import AnyCase, Section, Share, written


class Traces(Section):
    otlp: UrlTemplate
    """An OTLP/HTTP endpoint, such as `http://localhost:4318`. `/v1/traces` is added unless it ends so."""
    headers: dict[str, Template] = Field(default_factory=dict)
    """Sent with every request to it."""
    sample: Share = written("100%")
    """The share of traces that is sent, such as `10%`. A trace is kept or left whole, on every replica."""


class Telemetry(Section):
    metrics_token: Credential | None = None
    """A bearer token that reads `/metrics` and nothing else. An admin token always may."""
    traces: Traces | None = None
    """Send a span for each call."""
    service: str = "swarmgate"
    """The `service.name` of spans and of OTLP logs."""
    logs: Annotated[Literal["text", "json"], AnyCase] = "text"
    """How `swarmgate serve` writes its log."""
