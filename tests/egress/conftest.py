import pytest

from swarmgate.config.egress import EgressRules
from swarmgate.config.limits import Limits
from swarmgate.egress import Egress
from tests.egress.network import Network, clear_network_variables, listening
from tests.support.clock import SkippingClock


@pytest.fixture
def network(monkeypatch):
    clear_network_variables(monkeypatch)
    return Network()


@pytest.fixture
def clock():
    return SkippingClock()


@pytest.fixture
def new_egress(network, stack, clock):
    def make(**limits):
        egress = Egress(Limits(**limits), network, network.dial, clock)
        stack.push_async_callback(egress.close)
        return egress

    return make


@pytest.fixture
async def egress(new_egress):
    return new_egress()


@pytest.fixture
def new_site(network, stack):
    return lambda name, tls=None: stack.enter_async_context(listening(network, name, tls))


@pytest.fixture
async def site(new_site):
    return await new_site("site.test")


@pytest.fixture
def fetch(egress, site):
    """`await fetch("/path")` asks `site`, which the rules list as private, as they do any of `also`."""

    def send(target="/", method="GET", headers=(), body=None, also=(), **options):
        rules = EgressRules(private=[each.entry for each in (site, *also)])
        return egress.fetch(method, site.url + target, headers, body, rules=rules, **options)

    return send
