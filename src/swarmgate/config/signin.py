"""Sign-in: `auth.oidc` for callers, and a connector's `oauth` toward its upstream."""

import re
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from yarl import URL

from swarmgate.config.egress import EgressRules
from swarmgate.config.kinds import Kind
from swarmgate.config.references import Template
from swarmgate.config.units import AnyCase, NotBlank, Section

# HS256 and its kin are left out, because a provider's keys are public and anyone could sign with one.
Algorithm = Literal["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA", "Ed25519"]
Role = Literal["viewer", "approver", "admin"]  # Each role may do all that those before it may.
_SCOPE = re.compile(r"[\x21\x23-\x5b\x5d-\x7e]+")  # RFC 6749, section 3.3, defines a scope.
_ENTRA_HOST = re.compile(
    r"login\.microsoftonline\.(com|us)|login\.partner\.microsoftonline\.cn|sts\.windows\.net|.+\.ciamlogin\.com"
)


def _provider_url(text: str) -> str:
    """Check a provider's URL. It is not normalised, since an issuer is compared letter by letter."""
    with suppress(ValueError):
        url = URL(text := text.strip())
        if url.scheme in ("http", "https") and url.host and not url.user and not url.fragment:
            return text
    raise ValueError("must be https:// and a host, such as https://login.example")


def _issuer(text: str) -> str:
    if "/.well-known/" in text:
        raise ValueError("is the address of the provider's metadata; write only the part before /.well-known/")
    return _provider_url(text)


def _scope(text: str) -> str:
    if not _SCOPE.fullmatch(text):
        raise ValueError("is not a scope, which is ASCII without spaces, quotes or backslashes")
    return text


def _some(values: tuple[Any, ...]) -> tuple[Any, ...]:
    if not values:
        raise ValueError("lists nothing")
    return values


def as_text(value: Any) -> Any:
    """Spell a number or a boolean as text, so that a claim can be compared with a setting."""
    return str(value).lower() if isinstance(value, int) else value


_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value)
_SOME = AfterValidator(_some)
Text = Annotated[str, BeforeValidator(as_text)]
Issuer = Annotated[str, AfterValidator(_issuer)]
ProviderUrl = Annotated[str, AfterValidator(_provider_url)]
ScopeList = Annotated[
    tuple[Annotated[str, AfterValidator(_scope)], ...],
    BeforeValidator(lambda value: value.split() if isinstance(value, str) else value),
]


class Grant(Section):
    """What a signed-in caller may do. Only the first grant that matches counts, unless `combine` is `all`."""

    when: dict[str, Annotated[tuple[Text, ...], _MANY, _SOME]] = Field(default_factory=dict)
    """Claims that must all match, each with one value or a choice of values. By default, everyone."""
    allow: Annotated[tuple[str, ...], _MANY] = ("*",)
    """The tools that they may use, by listed name. Globs are allowed."""
    read_only: Annotated[bool, NotBlank] = False
    """They may call only the tools that are queries."""
    reveal: Annotated[tuple[Kind, ...], _MANY] = ()
    """Kinds of data that are not masked."""
    confirms: bool = False
    """They confirm calls at their own client. Otherwise a call that needs confirming goes to the approval queue."""
    role: Annotated[Role, AnyCase] | None = None
    """What they may do in the console and the admin API. By default, nothing. It needs a `when`."""
    admin: bool = False
    """The same as `role: admin`. With `read_only`, either makes a viewer."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_blanks(cls, value: Any) -> Any:
        """Refuse blank keys. If they meant the default, commenting out a line would grant more."""
        if value is None:
            raise ValueError("is blank; for everyone and every tool, write allow: '*'")
        for key in ("when", "allow"):
            if isinstance(value, dict) and value.get(key, ()) is None:
                raise ValueError(f"{key} lists nothing; fill it in, or remove it to grant without that limit")
        return value

    @model_validator(mode="after")
    def _roles_are_chosen(self) -> Self:
        if self.admin and not self.when:
            raise ValueError("admin needs a when, or everyone who can sign in would be an administrator")
        if self.role and not self.when:
            raise ValueError(f"role needs a when, or everyone who can sign in would have the {self.role} role")
        if self.admin and self.role not in (None, "admin"):
            raise ValueError(f"admin: true contradicts role: {self.role}; remove one of them")
        if self.role == "viewer" and not self.read_only and "read_only" in self.model_fields_set:
            raise ValueError("read_only: false contradicts role: viewer, since a viewer may only make queries")
        return self


class ConsoleClient(Section):
    """The console's client at the provider. Its redirect URI is the gateway's address with `/console/signed-in`."""

    client_id: Text
    """The client's id at the provider."""
    client_secret: Template | None = None
    """The client's secret. Leave it out for a public client."""
    token_endpoint_auth_method: Annotated[Literal["client_secret_basic", "client_secret_post"], AnyCase] | None = None
    """Whether the secret goes in a header or in the form. By default, the provider's metadata decides."""
    scopes: ScopeList | None = None
    """What to ask for beside `openid`. By default, `profile` and the scopes that clients are told to ask for."""
    send_resource: bool = True
    """`false` suits a provider that refuses the `resource` parameter. Microsoft Entra is never sent it."""


class Oidc(Section):
    issuer: Issuer
    """The provider, exactly as its tokens' `iss` names it."""
    audience: Annotated[tuple[Text, ...], _MANY, _SOME]
    """A token's `aud` must hold one of these. MCP clients ask for the gateway's URL, with `/mcp`."""
    grants: Annotated[tuple[Grant, ...], _SOME]
    """What callers may do, by the claims of their tokens. A caller that matches no grant gets HTTP 403."""
    combine: Annotated[Literal["first", "all"], AnyCase] = "first"
    """Whether a caller has the first grant that matches, or all that do. Each grant judges a call by itself."""
    algorithms: Annotated[tuple[Algorithm, ...], _MANY, _SOME, NotBlank] = ("RS256", "PS256", "ES256")
    """The signatures that are accepted."""
    scopes: ScopeList | None = None
    """The scopes that clients are told to ask for. By default, each `scope` or `scp` in a grant without a role."""
    subject_claim: Text = "sub"
    """The claim that tells people apart. People must not be able to edit it. A change gives everyone a new id."""
    name_claim: str = "preferred_username"
    """The claim that names a caller in listings. Without it, `sub` does."""
    egress: Annotated[EgressRules, NotBlank] = EgressRules()
    """Where the provider's keys and token endpoint may be, if not on the issuer's origin."""
    console: ConsoleClient | None = None
    """Signs people in to the console through the provider. A person's own login to a connector needs it."""

    @model_validator(mode="after")
    def _scopes_fit_a_header(self) -> Self:
        if odd := [each for each in self.advertised if not _SCOPE.fullmatch(each)]:
            raise ValueError(f"a grant's scope {odd[0]!a} is not one scope; for a choice of several, write [a, b]")
        return self

    @property
    def advertised(self) -> tuple[str, ...]:
        if self.scopes is not None:
            return self.scopes
        ordinary = [grant.when for grant in self.grants if not grant.admin and not grant.role]
        matched = [scope for when in ordinary for scope in when.get("scope", ())]
        matched += [self._scp_prefix + scope for when in ordinary for scope in when.get("scp", ())]
        return tuple(dict.fromkeys(matched))

    @property
    def _scp_prefix(self) -> str:
        """Microsoft Entra writes a bare name in `scp`, but takes a request for a bare name to mean Microsoft Graph."""
        return f"{self.requested_audience}/" if self.is_entra else ""

    @property
    def is_entra(self) -> bool:
        return bool(_ENTRA_HOST.fullmatch(URL(self.issuer).host or ""))

    @property
    def requested_audience(self) -> str:
        """The audience to ask the provider for, which is the first that is a URL, or else the first."""
        return next((each for each in self.audience if "://" in each), self.audience[0])


class OAuth(Section):
    """Also written as the grant alone: `oauth: login`."""

    grant: Annotated[Literal["login", "client_credentials"], AnyCase] = "login"
    """`login` acts for the person who ran `swarmgate login`, and `client_credentials` for the gateway itself."""
    per: Annotated[Literal["gateway", "person"], AnyCase, NotBlank] = "gateway"
    """`person` gives each caller a login of their own, so that they act upstream as themselves."""
    issuer: Annotated[Issuer | None, NotBlank] = None
    """The provider. By default, the one that the upstream's metadata names."""
    token_url: ProviderUrl | None = None
    """The token endpoint of a provider that publishes no metadata."""
    authorization_url: ProviderUrl | None = None
    """The authorization endpoint of such a provider. A login needs it together with `token_url`."""
    client_id: Text | None = None
    """The client's id at the provider. By default, a login registers a client, or else names the gateway's client ID
    metadata document."""
    client_secret: Template | None = None
    """The client's secret. It needs `issuer` or `token_url`, so that the upstream cannot choose who gets it."""
    token_endpoint_auth_method: Annotated[Literal["client_secret_basic", "client_secret_post"], AnyCase] | None = None
    """Whether the client's secret goes in a header or in the form. By default, the provider's metadata decides."""
    scopes: Annotated[ScopeList | None, NotBlank] = None
    """The scopes to ask for. By default, those that the upstream asks for."""
    resource: ProviderUrl | None = None
    """What the token is for. By default, what the upstream's metadata says, or else its URL."""
    send_resource: bool = True
    """`false` suits a provider that refuses the `resource` parameter."""
    egress: Annotated[EgressRules, NotBlank] = EgressRules()
    """Where the URLs in metadata may lead, beside the origins that are written here and the upstream's own."""

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, value: Any) -> Any:
        return {"grant": value} if isinstance(value, str | bool) else value

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.grant == "client_credentials" and self.per == "person":
            raise ValueError("per: person needs grant: login, since client credentials stand for the gateway")
        if self.grant == "client_credentials" and not (self.client_id and self.client_secret):
            raise ValueError("client_credentials needs client_id and client_secret")
        if self.client_secret and not (self.client_id and (self.issuer or self.token_url)):
            raise ValueError("client_secret needs client_id, and issuer or token_url to say who may be sent it")
        if self.grant == "login" and (self.token_url or self.authorization_url):  # noqa: SIM102
            if not (self.token_url and self.authorization_url and self.client_id):
                raise ValueError("a login without metadata needs token_url, authorization_url and client_id")
        return self
