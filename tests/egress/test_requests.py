"""What is sent, and over what."""

import pytest

from swarmgate.config.egress import EgressRules
from swarmgate.egress import EgressDenied, Unanswered, Unsendable
from tests.egress.network import PUBLIC, private_tls


@pytest.mark.parametrize(
    "request_",
    [
        *({"headers": {"a": f"b{each}c: d"}} for each in ("\r\n", "\n", "\r", "\0", "\ud800")),
        *({"headers": {each: "b"}} for each in ("a\r\nc", "a: b", "a ", "", "é")),
        *({"method": each} for each in ("GET / HTTP/1.1\r\n\r\nGET", "connect", "TRACE", "")),
        {"headers": {"a": "b" * 70_000}},
        {"target": "/" + "b" * 70_000},
    ],
)
async def test_what_http_cannot_carry_is_not_sent(fetch, network, request_):
    with pytest.raises(Unsendable):
        await fetch(**request_)
    assert not network.dialled


async def test_the_caller_cannot_frame_or_route_the_message(fetch, site):
    forged = {"Host": "b.test", "Content-Length": "0", "Transfer-Encoding": "chunked", "Upgrade": "websocket"}
    forged |= {"Connection": "x-hop", "X-Hop": "1", "Proxy-Authorization": "x", "Expect": "100-continue"}
    body = b"GET /smuggled HTTP/1.1\r\nhost: a\r\n\r\n"
    await fetch("/a b\r\nc: é?sig=%2f+%41", "post", [*forged.items(), ("X-Two", "1"), ("x-two", " 2")], body)
    await fetch(method="POST")
    first, second = site.heard
    assert (first.method, first.target, first.body) == ("POST", "/a%20bc:%20%C3%A9?sig=%2f+%41", body)
    assert first.headers.keys() == {"host", "content-length", "accept", "accept-encoding", "user-agent", "x-two"}
    assert (first.headers["host"], first.headers["x-two"]) == (site.entry, "1, 2")
    assert (second.target, second.headers["content-length"]) == ("/", "0")


async def test_tls_is_checked_against_the_name_and_not_the_address(egress, network, new_site, tmp_path, monkeypatch):
    tls, named = private_tls(tmp_path, "site.test"), []
    tls.sni_callback = lambda _, name, __: named.append(name)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    site, misnamed = await new_site("site.test", tls), await new_site("other.test", tls)
    rules = EgressRules(private=[site.entry, misnamed.entry])
    for _ in range(2):
        assert (await egress.fetch("GET", site.url, rules=rules)).body == b"ok"
    with pytest.raises(Unanswered, match="certificate that is not trusted"):
        await egress.fetch("GET", misnamed.url, rules=rules)
    assert named == network.looked_up == ["site.test", "other.test"] and not misnamed.heard


async def test_only_a_trusted_origin_goes_through_the_proxy(egress, network, site, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", site.url)
    network.names["far.test"] = [PUBLIC]
    await egress.fetch("GET", "http://far.test/a", rules=EgressRules(), trusted="http://far.test")
    with pytest.raises(Unanswered):
        await egress.fetch("GET", "http://far.test/b", rules=EgressRules())
    assert [each.target for each in site.heard] == ["http://far.test/a"] and network.dialled[-1] == (PUBLIC, 80)


async def test_a_trusted_url_may_hold_a_password(egress, site):
    url = f"http://a:b%40c@{site.entry}/"
    assert str((await egress.fetch("GET", url, rules=EgressRules(), trusted=url)).url) == f"{site.url}/"
    assert site.heard[0].headers["authorization"] == "Basic YTpiQGM="


@pytest.mark.parametrize("url", ["http://name.test/", "http://0xa9fe0707/"])
async def test_a_trusted_origin_is_still_not_link_local(egress, network, url):
    network.names["name.test"] = [PUBLIC, "169.254.7.7"]
    with pytest.raises(EgressDenied, match="link-local"):
        await egress.fetch("GET", url, rules=EgressRules(), trusted=url)
    assert not network.dialled
