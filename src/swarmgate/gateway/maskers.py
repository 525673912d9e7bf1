"""The masker for a connector and a token, rebuilt whenever the vault changes."""

from collections.abc import Collection

from swarmgate.access.credentials import as_echoed, outside_vault
from swarmgate.access.vault import Vault
from swarmgate.config.models import Config
from swarmgate.config.policy import Mask
from swarmgate.errors import SwarmgateError
from swarmgate.gateway.call import Call
from swarmgate.masking import Masker


class Maskers:
    def __init__(self, config: Config, vault: Vault) -> None:
        self._vault = vault
        self._outside: set[str] = set()
        self._rules: dict[str, Mask] = {}
        self.configure(config)

    def configure(self, config: Config, leaving: Collection[str] = ()) -> None:
        """A connector that is `leaving` keeps its rules for its last calls. A credential stays hidden for good."""
        self._outside |= {value for each in config.connectors.values() for value in outside_vault(each)}
        self._rules = {name: rules for name, rules in self._rules.items() if name in leaving}
        self._rules |= {name: each.mask.over(config.mask) for name, each in config.connectors.items()}
        self._default = config.mask
        self._renew()
        for name in (None, *self._rules):
            try:
                self.get(name)
            except ValueError as error:
                raise SwarmgateError(f"{config.file}: {f'connectors.{name}.' if name else ''}mask: {error}") from None

    def _renew(self) -> None:
        secrets = as_echoed(self._vault.values | self._outside)
        self._for_logs = Masker(Mask(mode="secrets"), secrets)
        self._built: dict[tuple[Mask, tuple[str, ...]], Masker] = {}
        self._chosen: dict[tuple[str | None, tuple[str, ...]], Masker] = {}  # spares each call the hashing of rules
        self._secrets, self._made_from = secrets, self._vault.values

    def rules(self, connector: str | None) -> Mask:
        return self._rules.get(connector or "", self._default)

    def get(self, connector: str | None, reveal: tuple[str, ...] = ()) -> Masker:
        if self._made_from is not self._vault.values:
            self._renew()
        if (masker := self._chosen.get((connector, reveal))) is None:
            rules = self.rules(connector)
            masker = self._built.get((rules, reveal)) or Masker(rules, self._secrets, reveal)
            self._chosen[connector, reveal] = self._built[rules, reveal] = masker
        return masker

    def of(self, call: Call) -> Masker:
        """For what travels to the call's agent."""
        return call.masker or self.get(call.connector, call.token.scopes.reveal)

    def mask(self, connector: str, text: str) -> str:
        """For what a connector logs, which may quote its data."""
        return self.scrub(self.get(connector).text(text, {}))

    def scrub(self, text: str) -> str:
        """For logs and for errors that an operator reads."""
        if self._made_from is not self._vault.values:
            self._renew()
        return self._for_logs.text(text, {})
