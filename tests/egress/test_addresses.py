"""Which addresses are dialled. None of them is reached: see network.py."""

from ipaddress import IPv4Address, ip_address, ip_network

import pytest

from swarmgate.config.egress import EgressRules
from swarmgate.egress import EgressDenied, Unanswered
from tests.egress.network import PUBLIC, PUBLIC_6

ANY = EgressRules()
RANGES = {
    "loopback": "127.0.0.0/8 ::1/128",
    "private": "10.0.0.0/8 100.64.0.0/10 172.16.0.0/12 192.168.0.0/16 fc00::/7 fec0::/10",
    "link-local": "169.254.0.0/16 fe80::/10",
    "cloud metadata": "100.100.100.200 168.63.129.16 192.0.0.192 fd00:ec2::254 fd20:ce::254",
    "multicast": "224.0.0.0/4 ff00::/8",
    "documentation": "192.0.2.0/24 198.51.100.0/24 203.0.113.0/24 2001:db8::/32 3fff::/20",
    "reserved": "0.0.0.0/8 192.0.0.0/24 192.31.196.0/24 192.52.193.0/24 192.88.99.0/24 192.175.48.0/24 198.18.0.0/15 "
    "240.0.0.0/4 ::/128 100::/64 64:ff9b:1::/48 2001:2::/48 2001:20::/28 2620:4f:8000::/48 5f00::/16 e000::/4",
}
BESIDE_THE_RANGES = """1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0
169.253.255.255 169.255.0.0 172.15.255.255 172.32.0.0 192.0.1.0 192.0.3.0 192.167.255.255 192.169.0.0 198.17.255.255
198.20.0.0 223.255.255.255 2001:200:: 2001:db7:ffff:: 2001:db9:: 2600::1 64:ff9b::800:1"""


def url_of(address):
    return f"http://[{address}]/" if ":" in str(address) else f"http://{address}/"


def carriers(address):
    """IPv6 addresses that lead to an IPv4 one."""
    number = int(IPv4Address(address))
    tails = ("::ffff:", "::", "::ffff:0:", "64:ff9b::", "2600::5efe:", "2600::200:5efe:")
    six_to_four = ip_address(0x2002 << 112 | number << 80 | 1)
    teredo = ip_address(int(ip_address("2001:0:800:1::")) | number ^ 0xFFFFFFFF)
    return [*(f"{each}{address}" for each in tails), str(six_to_four), str(teredo)]


async def denial(egress, url, rules=ANY):
    with pytest.raises(EgressDenied) as raised:
        await egress.fetch("GET", url, rules=rules)
    return raised.value


async def assert_refused(egress, network, address, kind):
    network.names["name.test"] = [str(address)]
    assert f"is a {kind} address" in str(await denial(egress, url_of(address))), address
    denied = await denial(egress, "http://name.test/")
    assert f"resolves to a {kind} address" in str(denied) and str(address) not in str(denied)
    assert not network.dialled


@pytest.mark.parametrize("kind", RANGES)
async def test_both_ends_of_every_range_are_refused(egress, network, kind):
    for each in map(ip_network, RANGES[kind].split()):
        for address in (each[0], each[-1]):
            await assert_refused(egress, network, address, kind)


async def test_the_addresses_beside_them_are_dialled(egress, network):
    for address in BESIDE_THE_RANGES.split():
        network.names["name.test"], network.dialled = [address], []
        for url in (url_of(address), "http://name.test/"):
            with pytest.raises(Unanswered, match="cannot be reached") as raised:
                await egress.fetch("GET", url, rules=ANY)
            assert not raised.value.sent
        assert network.dialled == [(address, 80)] * 2


@pytest.mark.parametrize(
    ("address", "kind"),
    [("127.0.0.1", "loopback"), ("100.64.0.1", "private"), ("169.254.7.7", "link-local"), ("224.0.0.1", "multicast")],
)
async def test_an_ipv4_address_is_found_inside_ipv6(egress, network, address, kind):
    for each in carriers(address):
        await assert_refused(egress, network, each, kind)


@pytest.mark.parametrize(
    "host",
    [
        *("2130706433", "0x7f000001", "017700000001", "127.1", "127.0.1", "0177.0.0.01", "0X7F.0.0.0x1", "127.0.0.1."),
        *("\uff11\uff12\uff17\u30020\u30020\u30021", "127.0.\t0.1", "[0:0:0:0:0:0:0:1]", "[::FFFF:7F00:1]"),
    ],
)
async def test_an_odd_spelling_is_the_same_address(egress, network, host):
    assert "is a loopback address" in str(await denial(egress, f"http://{host}/"))
    assert not network.dialled and not network.looked_up


@pytest.mark.parametrize(
    "url",
    [
        *("file:///x", "ftp://name.test/", "data:,x", "//name.test/", "", "http://", "http:///x", "http://[::1"),
        *("http://name.test:99999/", "http://1.2.3.4.5/", "http://256.0.0.1/", "http://08.0.0.1/", "http://a b/"),
        *("http://[2600::1%25eth0]/", "http://%31%32%37.0.0.1/", "http://name.test\0/", "http://a..test/"),
        *("http://user:word@name.test/", "http://name.test\\@127.0.0.1/", "http://name.test@127.0.0.1/"),
    ],
)
async def test_a_url_that_is_not_plain_goes_nowhere(egress, network, url):
    assert (await denial(egress, url)).setting == ""
    assert not network.dialled and not network.looked_up


@pytest.mark.parametrize("answers", [[PUBLIC, "10.0.0.1"], ["::1", PUBLIC], [PUBLIC, PUBLIC_6, "fd00::1"], ["a.test"]])
async def test_one_bad_answer_among_several_refuses_the_name(egress, network, answers):
    network.names["name.test"] = answers
    await denial(egress, "https://name.test/")
    assert not network.dialled


async def test_what_was_checked_is_dialled_and_a_changed_answer_is_checked_again(egress, network):
    network.names["name.test"] = [PUBLIC, PUBLIC_6]
    with pytest.raises(Unanswered):
        await egress.fetch("GET", "http://NAME.test.:81/", rules=ANY)
    network.names["name.test"] = ["127.0.0.1"]
    denied = await denial(egress, "http://name.test:81/")
    assert (denied.setting, denied.entry) == ("egress.private", "name.test:81")
    assert set(network.dialled) == {(PUBLIC, 81), (PUBLIC_6, 81)} and network.looked_up == ["name.test"] * 2


@pytest.mark.parametrize("address", ["169.254.7.7", "fe80::7", "100.100.100.200", "fd00:ec2::254"])
async def test_no_setting_opens_where_clouds_serve_credentials(egress, network, address):
    network.names["name.test"] = [address]
    assert "no setting permits" in str(await denial(egress, "http://name.test/", EgressRules(private="name.test:80")))
    assert not network.dialled


async def test_a_name_that_is_not_found_says_so(egress, network):
    network.names["empty.test"] = []
    for name in ("missing.test", "empty.test"):
        with pytest.raises(Unanswered, match=f"the name {name} was not found"):
            await egress.fetch("GET", f"http://{name}/", rules=ANY)
