"""Masking, `init` and the checks of a connector's settings agree on where a URL's password is."""

import json
from urllib.parse import urlsplit

import pytest

from swarmgate.auth.credentials import in_environment
from swarmgate.config.policy import Mask
from swarmgate.masking import Masker
from swarmgate.onboarding.vaulting import Vaulting

MASKER = Masker(Mask(mode="secrets"))
URLS = (
    "postgresql+psycopg://app:{}@db.corp.example:5432/shop?sslmode=require",
    "postgres://app:{}@host",
    "postgres://app.tenant:{}@pool/shop",
    "postgres://app:{}@/shop",
    "redis://:{}@cache:6379/0",
    "http://CORP\\ann:{}@proxy:3128",
    "https://ci:{}@git.corp.example/team/shop.git@v1.2",
    "git+https://ci:{}@gitea/team/shop@develop#egg=shop",
)


@pytest.mark.parametrize(
    "password",
    [
        *("hush/a,b", "hush/a;b", "a,b;c|d/hush", "hush/a&b=c", "hush/(a)<b>", "p@hush/a,b", "hush\\one"),
        *("5432abc/x", "12/34hush", "7/hush,a;b", "99999/hush", "0123/hush", "12#hush/a", "hush" * 300),
    ],
    ids=lambda password: password[:16],
)
def test_every_user_of_the_finder_takes_the_whole_password(password):
    for form in URLS:
        url = form.format(password)
        for text in (f"Engine({form})", json.dumps({"dsn": form}), f"{form}/a,ann@corp.example"):
            written = json.dumps(password)[1:-1] if text[0] == "{" else password
            assert MASKER.text(text.replace("{}", written), {}) == text.replace("{}", "[REDACTED:password]")
        assert password in in_environment({"DSN": url})
        stored = []
        vaulting = Vaulting(lambda name, value, stored=stored: stored.append(value) or "it", [])
        assert vaulting.settings({"env": {"DSN": url}}) == {"env": {"DSN": form.format("${secret:it}")}}
        assert stored == [password]


@pytest.mark.parametrize(
    "form", ["postgres://app:{}@host", "postgres://app.tenant:{}@pool/shop", "https://ci:{}@git.corp.example:8443/a"]
)
def test_a_password_may_start_with_a_port_that_is_in_use(form):
    assert MASKER.text(form.format("5432/hush"), {}) == form.format("[REDACTED:password]")


@pytest.mark.parametrize(
    "text",
    [
        "https://host:8080/@scope/pkg https://medium.com/@name http://registry:90/@scope/pkg",
        "http://web:3000/img/logo@2x.png http://registry:4873/pkg@1.2.3/a.js s3://bucket:key/logo@2x.png",
        "http://social:3000/@ann@social.example/1 http://calendar:5232/ann@corp.example/work",
        "https://a.example:8443/x,ann@corp.example;bo@corp.example http://web:80/a,http://b:81/c,ann@corp.example",
        "postgres://pg:5432/shop,ann@corp.example postgres://pg:5432/shop?user=ann@corp.example",
        "mongodb://h1:27017,h2:27017/shop?appName=a@b redis://one:6379/0|redis://two:6379/0|ann@corp.example",
        "jdbc:sqlserver://sql1:1433;user=app@shop postgres://app:@pg/shop?user=me@corp",
        "mqtt://broker:1883/users/ann@corp.example http://web:${PORT}/users/ann@corp.example",
        "webpack://app:./node_modules/@scope/x docker://registry:5000/image:1@sha256:ab12",
        "file://C:/Users/ann@corp.example/x git+ssh://git@git.example:team/tool@develop",
        "git+ssh://git@gitlab:team/tool@develop git+ssh://git@git.example:team/tool.git@release.final",
        "at://did:web:ann.example/app.bsky/ann@bsky.example [http://web:3000](mailto:ann@corp.example)",
        "<td>http://web:8080/x</td><td>ann@corp.example</td> ('http://web:8080','bo@corp.example')",
    ],
)
def test_an_ordinary_url_has_no_password(text):
    assert MASKER.text(text, {}) == text
    assert list(in_environment({"LINKS": text})) == []


@pytest.mark.parametrize(
    "form", ["git+https://ci:{}@git.corp.example", "git+https://ci:{}@${{HOST}}/team/shop@develop"]
)
def test_the_host_of_a_repository_is_not_taken_for_a_branch(form):
    assert MASKER.text(form.format("hush/one"), {}) == form.format("[REDACTED:password]")


def test_the_start_of_a_password_is_hidden_where_a_parser_took_it_for_a_port():
    def complaint(url):
        with pytest.raises(ValueError) as raised:
            _ = urlsplit(url).port
        return str(raised.value)

    from_libpq = 'connection is bad: invalid integer value "hush7" for connection option "port"'
    for text in (complaint("redis://:hush7/more@cache:6379/0"), from_libpq, json.dumps({"error": from_libpq})):
        assert MASKER.text(text, {}) == text.replace("hush7", "[REDACTED:password]") != text
    for port in ("${PORT}", "DB_PORT", "None", "6379}", "6379,cache2:6379"):
        text = complaint(f"redis://cache:{port}/0")
        assert MASKER.text(text, {}) == text
