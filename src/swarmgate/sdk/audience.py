"""What a gateway tells a connector about the agent's side of a call."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from swarmgate.catalogue.names import listed_names
from swarmgate.config.policy import Mask
from swarmgate.masking import Masker
from swarmgate.protocol import eras
from swarmgate.protocol.jsonrpc import Json, meta_of

_masker = lru_cache(8)(Masker)


class Audience:
    def __init__(self, params: Json, tools: Iterable[str]) -> None:
        told = meta_of(params).get(eras.SDK)
        self._told: Json = told if isinstance(told, dict) else {}
        self._tools = tools
        self.behind_gateway = bool(self._told)
        self.takes_handoffs = isinstance(told, dict)  # a gateway or the test client; others must not see the state

    def tool_name(self, tool: str) -> str:
        """A name that is not this connector's is taken to be listed as it is."""
        if not self.behind_gateway:
            return tool
        return listed_names(str(self._told.get("prefix") or ""), list(self._tools)).get(tool, tool)

    def masked(self, data: Any) -> Any:
        """The gateway masks a value by its key, which a table or a chart has lost. So these are drawn from this."""
        if not self.behind_gateway:
            return data
        return _masker(Mask.model_validate(self._told.get("mask", {}))).data(data, {})
