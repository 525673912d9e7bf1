"""Weak secrets: those that are a common word or a well-known default password.

Hiding `postgres` everywhere would turn `postgresql.conf` into nonsense, and the gap would tell a reader what the
password is. So a weak secret is hidden only where it stands as a credential (see `vaulted`), and as a whole word in
the errors and logs of the connectors that use it (`WeakWords`).
"""

import json
import re
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import quote, unquote

from swarmgate.masking.markers import MARKER, Tally, marker

# What products ship with and tutorials print. Any of these also counts with an ending such as `123` or `!`.
_DEFAULTS = """
    admin administrator root toor guest user test demo dev default example secret pass passwd password passw0rd
    p@ssword p@ssw0rd changeme change_me change-me changeit changethis letmein welcome qwerty abc
    mypassword mysecretpassword my-secret-pw rootpassword testpassword contraseña motdepasse passwort senha
    localhost postgres postgresql postgis pgadmin mysql mariadb mssql sqlserver oracle mongo mongodb redis valkey
    cassandra clickhouse cockroach couchbase couchdb influxdb timescale neo4j elastic elasticsearch opensearch kibana
    rabbitmq activemq kafka minio minioadmin localstack grafana prometheus zabbix keycloak airflow superset metabase
    supabase hasura jenkins gitlab sonarqube tomcat nginx wordpress drupal nextcloud django laravel
    docker kubernetes vagrant ubuntu debian raspberry
"""
_DEFAULT = re.compile(
    rf"(?:{'|'.join(map(re.escape, _DEFAULTS.split()))})(?:1|[@_-]?123(?:4(?:56?)?)?)?!?"
    r"|123456(?:7(?:8(?:90?)?)?)?|654321|123123|([01])\1{5,7}",
    re.IGNORECASE,
)
_WORD = re.compile(r"[A-Z]?[a-z]{3,20}|[A-Z]{3,20}")
# zxcvbn files a word under the one list in which it ranks best, so `sunshine` is among its passwords and `baker` among
# its surnames. Further down than this, the passwords are mostly not words.
_COMMON_PASSWORDS = 10_000

# A word also starts after an escape (`\n`, `%20`) or a terminal's colour code, which ends in a letter or digit.
_WORD_START = r"(?:(?<!\w)|(?<=\\[nrt])|(?<=%[0-9A-Fa-f]{2})|(?<=[\[;]\dm)|(?<=[\[;]\d\dm))"


def is_weak(secret: str) -> bool:
    """Whether the secret is one common word or a well-known default. Several words together are not weak."""
    secret = unquote(secret.strip())
    return bool(_DEFAULT.fullmatch(secret)) or bool(_WORD.fullmatch(secret) and _is_common(secret.lower()))


@lru_cache(256)
def _is_common(word: str) -> bool:
    # The lists take 13 MB, so they are loaded only once some secret is spelled like a word.
    from zxcvbn.frequency_lists import FREQUENCY_LISTS

    return any(
        word in (words[:_COMMON_PASSWORDS] if name == "passwords" else words) for name, words in FREQUENCY_LISTS.items()
    )


class WeakWords:
    """Hides the weak ones among one connector's secrets, wherever they stand as a whole word."""

    def __init__(self, secrets: Iterable[str] = (), connector: str = "") -> None:
        self.words = frozenset(form for each in secrets if is_weak(each) for form in (each, quote(each, safe="")))
        self._connector = connector

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        words = "|".join(map(re.escape, sorted(self.words, key=len, reverse=True)))
        # A connector is often named like its password. Hiding the name in the gateway's own sentence would say so.
        own_name = rf"|\b[Cc]onnectors?[ .]{re.escape(self._connector)}\b" if self._connector else ""
        return re.compile(rf"{MARKER.pattern}{own_name}|{_WORD_START}(?P<word>{words})(?!\w)")

    def hide(self, value: Any, tally: Tally) -> Any:
        """Takes a text or any JSON value, and leaves an object's keys alone. Run it after the other masking."""
        if not self.words:
            return value
        if isinstance(value, list):
            return [self.hide(item, tally) for item in value]
        if isinstance(value, dict):
            return {key: self.hide(item, tally) for key, item in value.items()}
        if isinstance(value, str):
            return self._in_text(value, tally)
        return marker("secret", tally) if type(value) is int and str(value) in self.words else value

    def _in_text(self, text: str, tally: Tally) -> str:
        if not (present := [word for word in self.words if word in text]):
            return text
        if any(map(str.isdecimal, present)) and text.lstrip().startswith(("{", "[")):
            try:  # The word may be a JSON number, whose marker needs quotes.
                data = json.loads(text)
                hidden = self.hide(data, tally)
                return text if hidden == data else json.dumps(hidden)
            except (ValueError, RecursionError):
                pass
        return self._pattern.sub(lambda found: marker("secret", tally) if found["word"] else found[0], text)


NO_WORDS = WeakWords()
