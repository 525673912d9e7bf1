"""Each row of the table of key formats, with a made-up key. Keys are put together here so that none stands whole."""

import random
import string

import pytest

from swarmgate.masking.shapes.key_formats import DELEGATION_TOKEN, KEY_FORMATS
from tests.masking.test_shapes import masked

RANDOM = random.Random(13)


def drawn(alphabet):
    return lambda length: "".join(RANDOM.choices(alphabet, k=length))


alnum = drawn(string.ascii_letters + string.digits)
upper = drawn(string.ascii_uppercase + string.digits)
lower = drawn(string.ascii_lowercase + string.digits)
hexa = drawn("0123456789abcdef")
digits = drawn("123456789")


def url64(length):
    return alnum(5) + "-" + alnum(3) + "_" + alnum(length - 10)


def base64(length):
    return alnum(9) + "+" + alnum(3) + "/" + alnum(length - 14)


def uuid():
    return "-".join(map(hexa, (8, 4, 4, 4, 12)))


def each(prefixes, rest):
    return [prefix + rest for prefix in prefixes.split()]


# A pair is a part that stays visible, and then the key.
KEYS = {
    "OpenAI, Anthropic": each("sk-proj- sk-svcacct- sk-admin- sk-ant-api03- sk-ant-oat01- sk-or-v1-", url64(95)),
    "OpenAI legacy, DeepSeek": ["sk-" + alnum(48), "sk-" + hexa(32)],
    "Groq": ["gsk_" + alnum(52)],
    "xAI": ["xai-" + alnum(80)],
    "Perplexity": ["pplx-" + alnum(48)],
    "Replicate": ["r8_" + alnum(37)],
    "Hugging Face": ["hf_" + alnum(34)],
    "NVIDIA": ["nvapi-" + url64(64)],
    "LangSmith": each("lsv2_pt_ lsv2_sk_", hexa(32) + "_" + hexa(10)),
    "Pinecone": ["pcsk_" + alnum(6) + "_" + alnum(63)],
    "Tavily": each("tvly- tvly-dev-", alnum(32)),
    "Firecrawl": ["fc-" + hexa(32)],
    "ElevenLabs": ["sk_" + hexa(48)],
    "Apify": ["apify_api_" + alnum(36)],
    "AWS access key": each("AKIA ASIA", upper(16)),
    "Amazon Bedrock": ["ABSK" + "QmVkcm9j" + base64(118) + "=="],
    "Google API key": ["AIza" + url64(35)],
    "Google client secret": ["GOCSPX-" + url64(28)],
    "Google access token": ["ya29." + url64(160), "ya29.c." + url64(160)],
    "Google refresh token": ["1//0" + url64(99)],
    "Azure client secret": [alnum(3) + "8Q~" + alnum(10) + "~." + url64(22)],
    "Alibaba Cloud": ["LTAI" + alnum(20)],
    "DigitalOcean": each("dop_v1_ doo_v1_ dor_v1_", hexa(64)),
    "Heroku": ["HRKU-" + uuid(), "HRKU-AA" + url64(58)],
    "Netlify": ["nfp_" + alnum(36)],
    "Fly.io": each("fm2_ fm1r_", base64(200) + "=="),
    "Fly.io legacy": ["fo1_" + url64(43)],
    "Tailscale": each("tskey-auth- tskey-api-", alnum(12) + "-" + alnum(32)),
    "OpenShift": ["sha256~" + url64(43)],
    "Databricks": ["dapi" + hexa(32), "dapi" + hexa(32) + "-2"],
    "Supabase access token": ["sbp_" + hexa(40)],
    "Supabase secret key": ["sb_secret_" + url64(31)],
    "PlanetScale": each("pscale_tkn_ pscale_pw_ pscale_oauth_", url64(43)),
    "Vault": [*each("hvs. hvb. hvr.", url64(95)), "hvs." + alnum(24)],
    "Terraform Cloud": [alnum(14) + ".atlasv1." + alnum(67)],
    "Pulumi": ["pul-" + hexa(40)],
    "Doppler": each("dp.pt. dp.ct. dp.sa. dp.st. dp.st.prd_eu.", alnum(43)),
    "1Password service account": ["ops_" + "eyJ" + base64(300) + "="],
    "1Password secret key": ["-".join(["A3", *map(upper, sizes)]) for sizes in ((6, 6, 5, 5, 5, 5), (6, 11, 5, 5, 5))],
    "age": ["AGE-SECRET-KEY-1" + upper(58)],
    "GitHub": each("ghp_ gho_ ghu_ ghs_ ghr_", alnum(36)),
    "GitHub fine-grained": ["github_pat_" + alnum(22) + "_" + alnum(59)],
    "GitLab": [
        *each("glpat- gloas- gldt- glrt- glrtr- glcbt-64_ glptt- glft- glimt- glagent- glwt- glsoat-", url64(20)),
        "glffct-" + url64(20),
        "glpat-" + url64(40) + "." + lower(9),
        "glpat-" + url64(40) + ".01." + lower(9),
    ],
    "GitLab runner registration": ["GR1348941" + url64(20)],
    "Atlassian": each("ATATT3 ATCTT3", url64(177) + "=" + upper(8)),
    "Bitbucket app password": ["ATBB" + alnum(32)],
    "npm": ["npm_" + alnum(36)],
    "PyPI": ["pypi-" + "AgE" + url64(150)],
    "RubyGems": ["rubygems_" + hexa(48)],
    "NuGet": ["oy2" + lower(43)],
    "Docker Hub": each("dckr_pat_ dckr_oat_", url64(27)),
    "Artifactory": ["AKCp" + alnum(69)],
    "CircleCI": ["CCIPAT_" + alnum(22) + "_" + hexa(40)],
    "Buildkite": ["bkua_" + hexa(40)],
    "SonarQube": each("squ_ sqp_ sqa_", hexa(40)),
    "Sourcegraph": ["sgp_" + hexa(16) + "_" + hexa(40), "sgp_local_" + hexa(40)],
    "Postman": ["PMAK-" + hexa(24) + "-" + hexa(34)],
    "Grafana service account": ["glsa_" + alnum(32) + "_" + hexa(8)],
    "Grafana Cloud": ["glc_" + "eyJ" + base64(120) + "="],
    "Grafana legacy": ["eyJrIjoi" + base64(90) + "=="],
    "Sentry": ["sntryu_" + hexa(64), "sntrys_" + "eyJ" + base64(120) + "=_" + base64(43)],
    "New Relic": ["NRAK-" + upper(27), "NRII-" + url64(32)],
    "Dynatrace": ["dt0c01." + upper(24) + "." + upper(64)],
    "PostHog personal key": ["phx_" + alnum(43)],
    "Slack": [*each("xoxb- xoxp- xoxc-", f"{digits(12)}-{digits(13)}-{alnum(24)}"), "xoxe.xoxp-1-" + alnum(164)],
    "Slack app": [f"xapp-1-{upper(11)}-{digits(13)}-{hexa(64)}"],
    "Slack webhook": [("https://hooks.slack.com/services/", f"T{upper(8)}/B{upper(10)}/{alnum(24)}")],
    "Discord webhook": [(f"https://discord{app}.com/api/webhooks/{digits(19)}/", url64(68)) for app in ("", "app")],
    "Discord bot": [f"MT{alnum(24)}.G{alnum(5)}.{url64(38)}"],
    "Teams webhook": [
        ("https://acme.webhook.office.com/webhookb2/", f"{uuid()}@{uuid()}/IncomingWebhook/{hexa(32)}/{uuid()}")
    ],
    "Zapier webhook": [("https://hooks.zapier.com/hooks/catch/", f"{digits(7)}/{lower(7)}/")],
    "Telegram bot": [digits(10) + ":AA" + url64(33), ("https://api.telegram.org/bot", digits(9) + ":AA" + url64(33))],
    "Twilio": ["SK" + hexa(32)],
    "SendGrid": [f"SG.{url64(22)}.{url64(43)}"],
    "Mailgun": ["key-" + hexa(32)],
    "Mailchimp": [hexa(32) + "-us21"],
    "Brevo": ["xkeysib-" + hexa(64) + "-" + alnum(16)],
    "Resend": ["re_" + alnum(8) + "_" + alnum(24)],
    "Stripe": each("sk_live_ sk_test_ rk_live_", alnum(24)),
    "Stripe webhook secret": ["whsec_" + alnum(32)],
    "Square": ["sq0atp-" + url64(22), "sq0csp-" + url64(43)],
    "Square access token": ["EAAA" + url64(60)],
    "Shopify": each("shpat_ shpca_ shppa_ shpss_", hexa(32)),
    "Linear": ["lin_api_" + alnum(40), "lin_oauth_" + hexa(64)],
    "Notion": ["ntn_" + digits(11) + alnum(35)],
    "Notion legacy": ["secret_" + alnum(43)],
    "Figma": ["figd_" + url64(40)],
    "Airtable": ["pat" + alnum(14) + "." + hexa(64)],
    "HubSpot": each("pat-na1- pat-eu1-", uuid()),
    "Contentful": ["CFPAT-" + url64(43)],
    "Dropbox": each("sl. sl.u.", url64(140)),
    "Mapbox secret token": ["sk." + "eyJ" + url64(60) + "." + url64(22)],
    "bcrypt": each("$2b$12$ $2y$10$", alnum(20) + "./" + alnum(31)),
    "Argon2": [f"$argon2id$v=19$m=65536,t=3,p=4${base64(22)}${base64(43)}"],
    "crypt": each("$1$ $6$ $5$rounds=5000$ $apr1$ $y$j9T$", alnum(8) + "$" + alnum(20) + "./" + alnum(21)),
    "PBKDF2, scrypt": each("$pbkdf2-sha256$29000$ $scrypt$ln=16,r=8,p=1$", alnum(22) + "$" + base64(43)),
    "Django": [f"pbkdf2_sha256$600000${alnum(22)}${base64(43)}="],
    "Werkzeug": each("pbkdf2:sha256:600000$ scrypt:32768:8:1$", alnum(16) + "$" + hexa(64)),
    "PostgreSQL SCRAM": [f"SCRAM-SHA-256$4096:{base64(22)}==${base64(43)}=:{base64(43)}="],
    "LDAP": each("{SSHA} {SHA} {SSHA512}", base64(32)),
    "Swarmgate token": ["sg_" + url64(43)],
    "Swarmgate connector token": ["sgc_" + hexa(64)],
    "Swarmgate delegation": ["eyJpc3MiOiJzd2FybWdhdGUi" + url64(80) + "." + url64(43)],
}
PLACES = ("{}", "Use {}.", '{{"a": "{}"}}', "A={}\r\n", "é `{}`, é", "a\\n{}", "?a=Bearer%20{}&b", "\x1b[32m{}\x1b[0m")


@pytest.mark.parametrize("row", [*KEY_FORMATS, DELEGATION_TOKEN], ids=lambda row: row.name)
def test_each_format_is_hidden_whole_wherever_it_stands(row):
    for key in KEYS[row.name]:
        visible, key = key if isinstance(key, tuple) else ("", key)
        assert masked(visible + key, [row.shape()]) == f"{visible}<{row.kind}>"
        for place in PLACES:
            assert masked(place.format(visible + key)) == place.format(f"{visible}<{row.kind}>")


@pytest.mark.parametrize("prefix", ["sk-ant-api03-", "ghp_", "glpat-", "dop_v1_", "shpat_", "hvs.", "lin_api_", "ntn_"])
def test_a_key_with_a_distinctive_prefix_is_hidden_when_cut_short(prefix):
    assert masked(f"{prefix}{alnum(24)}…") in ("<api_key>…", "<token>…")


@pytest.mark.parametrize(
    "text",
    [
        *each("pk_live_ pk_test_ sb_publishable_ phc_ sq0idp-", alnum(40)),
        *each("sk- sk-ant-api03- ghp_ glpat- xoxb-123-456-", "x" * 40),
        *each("sk-ant- sk-ant-api03- glpat- tskey-", "your-own-api-key-goes-here"),
        "https://hooks.slack.com/services/T00000000/B00000000/" + "X" * 24,
        "hf_hub_download npm_config_registry secret_access_key glrt-runner-token-placeholder sk-learn",
        "task-" + alnum(30),
        "cache-key-" + hexa(32),
        "fc-" + hexa(40),
        hexa(40) + "-us1",
        "sed 's/a/$1$2/' costs $5$6",
        f"https://b.s3.example/a?X-Amz-Credential=AKIA{upper(16)}%2F20260101&X-Amz-Signature={hexa(64)}",
        f"{base64(64)}\nEAAA{alnum(60)}\n{base64(64)}",
    ],
)
def test_public_keys_placeholders_and_look_alikes_stay(text):
    assert masked(text) == text
