import NAME_connector
import pytest
from NAME_connector.tools import connector

from swarmgate.sdk.testing import Client, backward_imports


@pytest.fixture
def client():
    with Client(connector) as client:
        yield client


def test_only_declared_fields_leave(client):
    result = client.call("set_stock", sku="CHAIN-9", stock=3)
    assert result.data == {"sku": "CHAIN-9", "stock": 3, "price_cents": 1850}
    assert "cost_cents" not in client.call("list_items").text


def test_an_unknown_item_is_explained(client):
    assert client.call("set_stock", sku="NONE", stock=1).error == "ITEM_NOT_FOUND"


def test_imports_lead_from_tools_to_presenters_to_models():
    assert backward_imports(NAME_connector) == []
