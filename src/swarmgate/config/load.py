"""Finding and reading the configuration file."""

import os
from pathlib import Path

from swarmgate.config.connectors import OUTBOUND
from swarmgate.config.models import Config
from swarmgate.config.references import fill
from swarmgate.config.yaml_file import Place, YamlFile
from swarmgate.errors import SwarmgateError

FILE_NAME = "swarmgate.yaml"


def config_path(given: Path | None = None) -> Path:
    return given or Path(os.environ.get("SWARMGATE_CONFIG") or FILE_NAME)


def load_config(given: Path | None = None) -> Config:
    path = config_path(given)
    if not path.exists():
        raise SwarmgateError(f"There is no {path}. Write one, or name another with -c FILE or SWARMGATE_CONFIG.")
    return YamlFile(path, _fill_early).parse(Config).read_from(path)


def _fill_early(place: Place, text: str) -> str:
    if len(place) > 2 and place[0] == "connectors" and place[2] in OUTBOUND:
        return text
    return fill(text, _no_secret)


def _no_secret(name: str) -> str:
    raise SwarmgateError(
        f"${{secret:{name}}} cannot be used here, as this setting is read before the vault opens; use ${{env:NAME}}"
    )
