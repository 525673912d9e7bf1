"""The formats of vendors' keys and of password hashes, in one table.

Where a prefix is distinctive the length is lenient, because a key that was cut short is still private. Where it is
not, as with `key-` or `SK`, the length and the alphabet are exact. Keys that are meant to be published, such as
Stripe's `pk_live_`, have no row.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from swarmgate.masking.shapes.shape import Shape, Span

_HINTED = 8  # A hint reads this many characters of a key's random part.
_LONG_REPEAT = re.compile(r"\{(?:[89]|\d\d+)(?:,\d*)?\}")
_LONGEST_LEAD = 48
# A key starts a word, or follows an escape that ends in a letter or a digit: `\n`, `%20` or a terminal's colour code.
_ESCAPES = (r"\\[nrt]", r"%[0-9A-Fa-f]{2}", r"[\[;]\dm", r"[\[;]\d\dm")
_WORDS = re.compile(r"[a-z]{1,15}(?:[-_.][a-z]{1,15})++|[A-Z]{1,15}(?:[-_.][A-Z]{1,15})++")
_FILLER = re.compile(r"(?:\A|[-_./])(?:(?:your|YOUR)[-_A-Z]|[xX]{8,}+\Z)")


@dataclass(frozen=True)
class KeyFormat:
    name: str
    kind: str
    prefix: str
    """A pattern of fixed width that starts with a literal, which is what makes the search for it fast."""
    rest: str
    r"""The pattern after the prefix. With `\K` in it, only what follows that is hidden.

    The hint ends at its first repeat of eight or more, so that repeat stands outside any group, and no look-around
    comes before it. A repeat that can run over the next prefix is bounded unless it is the last, or a failing match
    would take quadratic time.
    """
    lead: str = ""
    """The start of the key, for a format whose fixed part is in the middle."""

    def shape(self) -> Shape:
        head, *cut = _LONG_REPEAT.split(self.rest.replace(r"\K", ""), maxsplit=1)
        hint = self.prefix + head + (f"{{{_HINTED}}}" if cut else "")
        return Shape(self.kind, hint, self._find, is_credential=True)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        """Compiled on first use, since most gateways never meet most formats."""
        starts = [f"(?<![A-Za-z0-9]{self.prefix})", *(f"(?<={escape}{self.prefix})" for escape in _ESCAPES)]
        boundary = "" if self.lead else f"(?:{'|'.join(starts)})"
        rest = self.rest.replace(r"\K", "(?P<hidden>)")
        return re.compile(f"{self.prefix}{boundary}(?P<rest>{rest})", re.ASCII)

    @cached_property
    def _lead(self) -> re.Pattern[str]:
        return re.compile(rf"(?:{self.lead})\Z", re.ASCII)

    def _find(self, text: str) -> Iterator[Span]:
        done = 0
        for match in self._pattern.finditer(text):
            start = match.start("hidden" if r"\K" in self.rest else 0)
            if _is_placeholder(text[max(start, match.start("rest")) : match.end()]):
                continue
            if self.lead:
                if not (lead := self._lead.search(text, max(start - _LONGEST_LEAD, done), start)):
                    continue
                start = lead.start()
            done = match.end()
            yield start, done


def _is_placeholder(rest: str) -> bool:
    """Words, as in an identifier or `your-key-here`, or a row of x."""
    return bool(_WORDS.fullmatch(rest) or _FILLER.search(rest))


_ALNUM = "[A-Za-z0-9]"
_HEX = "[0-9a-fA-F]"
_BASE64 = "[A-Za-z0-9+/]"
_CRYPT = "[A-Za-z0-9./]"
_NO_FULL_STOP = r"(?<!\.(?=\s|\Z))"
_START = "|".join([r"(?:(?<![A-Za-z0-9\\%])(?<!\x1b\[)", *(f"(?<={escape})" for escape in _ESCAPES)]) + ")"
# The key's id is part of a presigned link, which is of no use without it. The secret half of the key is not there.
_NOT_PRESIGNED = r"(?<!X-Amz-Credential=.{20})(?<![?&]AWSAccessKeyId=.{20})"

KEY_FORMATS = (
    # Models and search.
    KeyFormat("OpenAI, Anthropic", "api_key", "sk-", r"(?:proj|svcacct|admin|None|ant|or|lf)-[\w-]{16,}"),
    KeyFormat("OpenAI legacy, DeepSeek", "api_key", "sk-", _ALNUM + "{20,}"),
    KeyFormat("Groq", "api_key", "gsk_", _ALNUM + "{24,}"),
    KeyFormat("xAI", "api_key", "xai-", _ALNUM + r"{24}\w*"),
    KeyFormat("Perplexity", "api_key", "pplx-", _ALNUM + "{24,}"),
    KeyFormat("Replicate", "token", "r8_", _ALNUM + r"{24}[\w-]*"),
    KeyFormat("Hugging Face", "token", "hf_", _ALNUM + "{30,}"),
    KeyFormat("NVIDIA", "api_key", "nvapi-", r"[\w-]{32,}"),
    KeyFormat("LangSmith", "api_key", "lsv2_", r"(?:pt|sk)_\w{24,}"),
    KeyFormat("Pinecone", "api_key", "pcsk_", r"\w{24,}"),
    KeyFormat("Tavily", "api_key", "tvly-", r"(?:dev-|prod-)?" + _ALNUM + r"{20}[\w-]*"),
    KeyFormat("Firecrawl", "api_key", "fc-", r"[0-9a-f]{32}\b"),
    KeyFormat("ElevenLabs", "api_key", "sk_", r"[0-9a-f]{48}\b"),
    KeyFormat("Apify", "token", "apify_api_", _ALNUM + "{24,}"),
    # Clouds and hosting.
    KeyFormat("AWS access key", "api_key", "A[KS]IA", r"[A-Z0-9]{16}\b" + _NOT_PRESIGNED),
    KeyFormat("Amazon Bedrock", "api_key", "ABSK", "QmVkcm9j" + _BASE64 + "{24,}=*"),
    KeyFormat("Google API key", "api_key", "AIza", r"[\w-]{30,}"),
    KeyFormat("Google client secret", "api_key", "GOCSPX-", r"[\w-]{20,}"),
    KeyFormat("Google access token", "token", r"ya29\.", r"[\w.-]{19,}[\w-]"),
    KeyFormat("Google refresh token", "token", "1//0", r"[\w-]{36,}"),
    KeyFormat("Azure client secret", "api_key", "Q~", r"[\w~.-]{30,36}[\w~-]", lead=_START + r"[\w~.-]{3}\d"),
    KeyFormat("Alibaba Cloud", "api_key", "LTAI", _ALNUM + r"{16,20}\b"),
    KeyFormat("DigitalOcean", "token", "do[opr]_v1_", _ALNUM + "{24,}"),
    KeyFormat("Heroku", "token", "HRKU-", r"[\w-]{32,}"),
    KeyFormat("Netlify", "token", "nf[pcoub]_", _ALNUM + "{30,}"),
    KeyFormat("Fly.io", "token", "fm[12]", r"[ar]?_[\w+/-]{40,}=*"),
    KeyFormat("Fly.io legacy", "token", "fo1_", r"[\w-]{32,}"),
    KeyFormat("Tailscale", "api_key", "tskey-", r"[\w-]{16,}"),
    KeyFormat("OpenShift", "token", "sha256~", r"[\w-]{40,}"),
    # Databases.
    KeyFormat("Databricks", "token", "dapi", _HEX + r"{28,}(?:-\d\b)?"),
    KeyFormat("Supabase access token", "token", "sbp_", r"(?:oauth_|v0_)?" + _ALNUM + "{24,}"),
    KeyFormat("Supabase secret key", "api_key", "sb_secret_", r"[\w-]{16,}"),
    KeyFormat("PlanetScale", "token", "pscale_", r"(?:tkn|oauth|pw)_[\w.=-]{20,}[\w=-]"),
    # Secret stores and infrastructure.
    KeyFormat("Vault", "token", r"hv[sbr]\.", r"[\w-]{20,}"),
    KeyFormat("Terraform Cloud", "token", r"\.atlasv1\.", r"[\w=-]{24,}", lead=_START + _ALNUM + "{8,20}"),
    KeyFormat("Pulumi", "token", "pul-", _HEX + "{32,}"),
    KeyFormat("Doppler", "token", r"dp\.", r"(?:pt|ct|sa|said|scim|audit|st(?:\.[\w-]{2,35})?)\." + _ALNUM + "{24,}"),
    KeyFormat("1Password service account", "token", "ops_eyJ", r"[\w+/-]{24,}=*"),
    KeyFormat("1Password secret key", "api_key", "A3-", r"[A-Z0-9]{6}-[A-Z0-9]{6}-?[A-Z0-9]{5}(?:-[A-Z0-9]{5}){3}\b"),
    KeyFormat("age", "private_key", "AGE-SECRET-KEY-", r"(?:PQ-)?1[A-Za-z0-9]{24,}"),
    # Code, packages and builds.
    KeyFormat("GitHub", "token", "gh[pousr]_", _ALNUM + "{20,}"),
    KeyFormat("GitHub fine-grained", "token", "github_pat_", r"\w{22,}"),
    KeyFormat(
        "GitLab",
        "token",
        "gl",
        r"(?:pat|oas|dt|rtr?|cbt|ptt|ft|imt|agent|wt|soat|ffct)-[\w-]{16,}(?:\.[0-9a-z]{2}\.?[0-9a-z]{7,9}\b)?",
    ),
    KeyFormat("GitLab runner registration", "token", "GR1348941", r"[\w-]{16,}"),
    KeyFormat("Atlassian", "token", "AT[AC]TT3", r"[\w=-]{24,}"),
    KeyFormat("Bitbucket app password", "token", "ATBB", _ALNUM + r"{32}\b"),
    KeyFormat("npm", "token", "npm_", _ALNUM + "{30,}"),
    KeyFormat("PyPI", "token", "pypi-Ag", r"[\w-]{24,}"),
    KeyFormat("RubyGems", "api_key", "rubygems_", _HEX + "{32,}"),
    KeyFormat("NuGet", "api_key", "oy2", r"[a-z0-9]{43}\b"),
    KeyFormat("Docker Hub", "token", "dckr_[po]at_", r"[\w-]{20,}"),
    KeyFormat("Artifactory", "api_key", "AKCp", _ALNUM + r"{69}\b"),
    KeyFormat("CircleCI", "token", "CCIP(?:AT|RJ)_", r"\w{24,}"),
    KeyFormat("Buildkite", "token", "bkua_", _ALNUM + "{32,}"),
    KeyFormat("SonarQube", "token", "sq[apu]_", _HEX + "{32,}"),
    KeyFormat("Sourcegraph", "token", "sgp_", r"(?:local_)?[0-9a-fA-F_]{40,}"),
    KeyFormat("Postman", "api_key", "PMAK-", "[A-Za-z0-9-]{24,}"),
    # Monitoring.
    KeyFormat("Grafana service account", "token", "glsa_", r"\w{24,}"),
    KeyFormat("Grafana Cloud", "token", "glc_", _BASE64 + "{28,}=*"),
    KeyFormat("Grafana legacy", "api_key", "eyJrIjoi", _BASE64 + "{40,}=*"),
    KeyFormat("Sentry", "token", "sntry[suai]_", r"[\w+/=]{24,}"),
    KeyFormat("New Relic", "api_key", "NR(?:AK|AA|II|IQ|RA)-", r"[\w-]{20,}"),
    KeyFormat("Dynatrace", "token", r"dt0[cs]\d\d\.", _ALNUM + r"{8,24}\." + _ALNUM + "{32,}"),
    KeyFormat("PostHog personal key", "api_key", "phx_", _ALNUM + r"{32}\w*"),
    # Chat and mail.
    KeyFormat("Slack", "token", "xox[abcdeoprs]", r"(?:\.xox[bp])?-\d[A-Za-z0-9-]{10,}"),
    KeyFormat("Slack app", "token", "xapp-", r"\d-[A-Za-z0-9-]{16,}"),
    KeyFormat("Slack webhook", "token", r"hooks\.slack\.com/", r"(?:services|workflows|triggers)/\K[A-Za-z0-9/]{20,}"),
    KeyFormat("Discord webhook", "token", "discord", r"(?:app)?\.com/api/(?:v\d+/)?webhooks/\d+/\K[\w-]{24,}"),
    KeyFormat(
        "Discord bot",
        "token",
        r"\.[C-HX-Z]",
        r"[\w-]{5}\.[\w-]{27,40}",
        lead=_START + "[MNO][DTjz]" + _ALNUM + "{21,25}",
    ),
    KeyFormat("Teams webhook", "token", r"office\.com/webhook", r"(?:b2)?/\K[0-9a-fA-F-]{36}@[\w/-]{36,}"),
    KeyFormat("Zapier webhook", "token", r"hooks\.zapier\.com/", r"hooks/catch/\K\d[A-Za-z0-9/]{9,}"),
    KeyFormat("Telegram bot", "token", ":AA", r"[\w-]{28,}", lead=rf"(?:{_START}|(?<=bot))\d{{6,12}}"),
    KeyFormat("Twilio", "api_key", "SK", r"[0-9a-f]{32}\b"),
    KeyFormat("SendGrid", "api_key", r"SG\.", r"[\w-]{16,32}\.[\w-]{16,}"),
    KeyFormat("Mailgun", "api_key", "key-", r"[0-9a-f]{32}(?![\w-])(?<![-_/].{36})"),
    KeyFormat("Mailchimp", "api_key", "-us", r"\d\d?\b", lead=_START + "[0-9a-f]{32}"),
    KeyFormat("Brevo", "api_key", "xkeysib-", "[A-Za-z0-9-]{32,}"),
    KeyFormat("Resend", "api_key", "re_", _ALNUM + "{8}_" + _ALNUM + r"{24}\b"),
    # Payments and shops.
    KeyFormat("Stripe", "api_key", "[sr]k_", r"(?:live|test|prod)_" + _ALNUM + "{10,}"),
    KeyFormat("Stripe webhook secret", "api_key", "whsec_", _BASE64 + "{20,}=*"),
    KeyFormat("Square", "token", "sq0(?:atp|csp)-", r"[\w-]{20,}"),
    KeyFormat("Square access token", "token", "EAAA", r"[\w-]{60}(?![\w+/=-])(?<![+/].{64})(?!\r?\n[A-Za-z0-9+/]{16})"),
    KeyFormat("Shopify", "token", "shp(?:at|ca|pa|ss)_", _ALNUM + "{20,}"),
    # Work tools.
    KeyFormat("Linear", "api_key", "lin_", "(?:api|oauth)_" + _ALNUM + "{20,}"),
    KeyFormat("Notion", "token", "ntn_", _ALNUM + "{24,}"),
    KeyFormat("Notion legacy", "token", "secret_", _ALNUM + r"{40,50}\b"),
    KeyFormat("Figma", "token", "fig[dur]_", r"[\w-]{32,}"),
    KeyFormat("Airtable", "token", "pat", _ALNUM + r"{14}\.[0-9a-f]{32,}"),
    KeyFormat("HubSpot", "token", "pat-", r"(?:na|eu|ap)\d-[A-Za-z0-9-]{24,}"),
    KeyFormat("Contentful", "token", "CFPAT-", r"[\w-]{32,}"),
    KeyFormat("Dropbox", "token", r"sl\.", r"(?:u\.)?[\w-]{100,}"),
    KeyFormat("Mapbox secret token", "token", r"sk\.eyJ", r"[\w-]{16,400}\.[\w-]{16,}"),
    # Password hashes, which can be cracked offline.
    KeyFormat("bcrypt", "password", r"\$2", r"[abxy]?\$\d\d\$" + _CRYPT + "{22,}" + _NO_FULL_STOP),
    KeyFormat(
        "Argon2", "password", r"\$argon2", r"(?:id|i|d)\$(?:v=\d\d\$)?m=[\w=,]{8,60}\$[A-Za-z0-9+/]{8,}[A-Za-z0-9+/=$]*"
    ),
    KeyFormat(
        "crypt",
        "password",
        r"\$",
        r"(?:[156]|apr1|g?y\$j\w{2,7})\$(?:rounds=\d+\$)?" + _CRYPT + r"+\$" + _CRYPT + "{20,}" + _NO_FULL_STOP,
    ),
    KeyFormat(
        "PBKDF2, scrypt",
        "password",
        r"\$",
        r"(?:pbkdf2(?:-sha\d+)?|scrypt)\$[\w=,]+\$[A-Za-z0-9+/.=]+\$[A-Za-z0-9+/.]{20,}=*" + _NO_FULL_STOP,
    ),
    KeyFormat("Django", "password", "pbkdf2_sha", r"\d+\$\d+\$" + _ALNUM + r"+\$" + _BASE64 + "{20,}=*"),
    KeyFormat(
        "Werkzeug", "password", "(?:pbkdf2|scrypt):", r"(?:sha)?\d+:\d+(?::\d+)?\$" + _ALNUM + r"+\$[0-9a-f]{32,}"
    ),
    KeyFormat("PostgreSQL SCRAM", "password", r"SCRAM-SHA-256\$", r"\d+:[A-Za-z0-9+/=$:]{40,}"),
    KeyFormat("LDAP", "password", r"\{S", r"(?:S?HA\d{0,3}|MD5)\}" + _BASE64 + "{24,}=*"),
    # The gateway's own.
    KeyFormat("Swarmgate token", "token", "sg_", r"[\w-]{43}"),
    KeyFormat("Swarmgate connector token", "token", "sgc_", "[0-9a-f]{64}"),
)

DELEGATION_TOKEN = KeyFormat("Swarmgate delegation", "token", "eyJpc3MiOiJzd2FybWdhdGUi", r"[\w-]{8,}(?:\.[\w-]{43})?")
