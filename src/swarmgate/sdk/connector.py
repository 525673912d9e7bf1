"""`Connector`, which collects tools, resources and prompts, and serves them."""

from functools import cached_property
from typing import TYPE_CHECKING

from swarmgate.sdk.registry import Registry

if TYPE_CHECKING:
    from swarmgate.sdk.asgi import App


class Connector(Registry):
    """A set of tools, resources and prompts that is served over MCP."""

    def run(self) -> None:
        """Serve on stdio until the input ends."""
        from swarmgate.sdk.stdio import serve

        serve(self)

    @cached_property
    def app(self) -> "App":
        """An ASGI application that serves MCP on any path."""
        from swarmgate.sdk.asgi import App

        return App(self)
