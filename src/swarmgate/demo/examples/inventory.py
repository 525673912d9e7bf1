"""The warehouse's stock and prices."""

from swarmgate.demo.examples.server import COUNT, TEXT, Json, Server

server = Server("inventory")

ITEMS = {"CHAIN-9": {"stock": 120, "price_cents": 1850}, "TYRE-28": {"stock": 0, "price_cents": 3200}}


@server.tool(read_only=True, sku=TEXT)
def get_item(sku: str) -> Json:
    """An item's stock and price."""
    return ITEMS[sku]


@server.tool(sku=TEXT, price_cents=COUNT)
def set_price(sku: str, price_cents: int) -> Json:
    """Change an item's price."""
    ITEMS[sku]["price_cents"] = price_cents
    return ITEMS[sku]


if __name__ == "__main__":
    server.run()
