"""An HTTP request that is being put together. No I/O."""

from base64 import b64encode
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from yarl import URL

from swarmgate.connectors.base import NotSent

JSON = "application/json"
FORM = "application/x-www-form-urlencoded"


def origin_in(url: str) -> str | None:
    """The host and port of an absolute HTTP URL, or None for any other text."""
    try:
        parts = urlsplit(url.strip())
        URL(url.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return None
    return parts.netloc.rpartition("@")[2].lower() if usable else None


@dataclass
class RequestBuilder:
    method: str
    base: str  # no argument has a part in it
    trusted: bool  # whether the operator typed the base
    path: str = ""  # encoded
    query: list[str] = field(default_factory=list)  # encoded pairs
    headers: dict[str, str] = field(default_factory=dict)  # names in lower case
    body: bytes | None = None
    credentials: list[str] = field(default_factory=list)  # as sent, to be hidden if the reply repeats them

    def authorize(self, scheme: str, credential: str) -> None:
        """For `Basic`, the credential is `user:password`."""
        sent = b64encode(credential.encode()).decode() if scheme == "Basic" else credential.strip()
        sent = sent.removeprefix(f"{scheme} ")
        self.headers["authorization"] = f"{scheme} {sent}"
        self.credentials += [sent, credential.partition(":")[2]] if scheme == "Basic" else [sent]

    def add_cookie(self, name: str, value: str) -> None:
        self.headers["cookie"] = "; ".join(filter(None, [self.headers.get("cookie"), f"{name}={value}"]))

    def url(self) -> str:
        """The base's own path and query are kept."""
        if origin_in(self.base) is None:
            raise NotSent("has a base URL that is not an http:// or https:// address")
        base = urlsplit(self.base.strip())
        path = f"{base.path.rstrip('/')}/{self.path.removeprefix('/')}" if self.path else base.path
        query = "&".join(filter(None, [base.query, *self.query]))
        return base._replace(path=path, query=query, fragment="").geturl()
