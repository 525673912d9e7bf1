"""The `sandbox` setting, which lists what a confined local server may reach."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from swarmgate.config.egress import EgressRules, allowed_host, private_host, public_or_private_host
from swarmgate.config.units import OneOrMany, Section


def folder_or_caller(value: Any) -> Path | str:
    if not isinstance(value, str | Path) or not str(value).strip():
        raise ValueError("must be a folder, or caller")
    return "caller" if isinstance(value, str) and value.strip().lower() == "caller" else Path(value)


FolderOrCaller = Annotated[Path | Literal["caller"], BeforeValidator(folder_or_caller)]


class SandboxConfig(Section):
    read: Annotated[tuple[FolderOrCaller, ...], OneOrMany] = ()
    """The folders and files that it may read. `caller` is the folder of the agent's `swarmgate stdio`."""
    write: Annotated[tuple[FolderOrCaller, ...], OneOrMany] = ()
    """The folders and files that it may read and change. `caller` is the folder of the agent's `swarmgate stdio`."""
    network: Annotated[tuple[Annotated[str, BeforeValidator(public_or_private_host)], ...], OneOrMany] = ()
    """Public hosts, written as in `egress.allow`, and each `host:port` that it may dial directly. By default, none."""

    @property
    def follows_caller(self) -> bool:
        return "caller" in (*self.read, *self.write)

    @property
    def egress(self) -> EgressRules:
        """`network` as rules for the egress guard. An entry that names one host and its port may be private."""
        allow, private = [], []
        for entry in self.network:
            with suppress(ValueError):
                allow.append(allowed_host(entry))
            with suppress(ValueError):
                private.append(private_host(entry))
        return EgressRules(allow=tuple(allow), private=tuple(private))
