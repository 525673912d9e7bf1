"""The masker for a connector and a token, rebuilt whenever the vault changes."""

from swarmgate.access.vault import Vault
from swarmgate.config.models import Config
from swarmgate.config.policy import Mask
from swarmgate.errors import SwarmgateError
from swarmgate.policy.masking import Masker


class Maskers:
    def __init__(self, config: Config, vault: Vault) -> None:
        self._vault = vault
        self._secrets = vault.values
        self._rules = {name: each.mask.over(config.mask) for name, each in config.connectors.items()}
        self._default = config.mask
        self._built: dict[tuple[Mask, tuple[str, ...]], Masker] = {}
        self._chosen: dict[tuple[str | None, tuple[str, ...]], Masker] = {}
        for name in (None, *self._rules):
            try:
                self.get(name)
            except ValueError as error:
                raise SwarmgateError(f"{config.file}: {f'connectors.{name}.' if name else ''}mask: {error}") from None

    def rules(self, connector: str | None) -> Mask:
        return self._rules.get(connector or "", self._default)

    def get(self, connector: str | None, reveal: tuple[str, ...] = ()) -> Masker:
        if self._secrets is not self._vault.values or (masker := self._chosen.get((connector, reveal))) is None:
            masker = self._for(self.rules(connector), reveal)
            self._chosen[connector, reveal] = masker
        return masker

    def _for(self, rules: Mask, reveal: tuple[str, ...]) -> Masker:
        if self._secrets is not self._vault.values:
            self._secrets, self._built, self._chosen = self._vault.values, {}, {}
        if (rules, reveal) not in self._built:
            self._built[rules, reveal] = Masker(rules, self._secrets, reveal)
        return self._built[rules, reveal]

    def scrub(self, text: str) -> str:
        """For logs and for errors that an operator reads."""
        return self._for(_SECRETS_ONLY, ()).text(text, {})


_SECRETS_ONLY = Mask(mode="secrets")
