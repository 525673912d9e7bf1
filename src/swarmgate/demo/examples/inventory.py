"""The warehouse's stock and prices."""

import time

from swarmgate.demo.examples.server import COUNT, TEXT, Json, Server

server = Server("inventory")

ITEMS = {
    "CHAIN-9": {"stock": 120, "price_cents": 1850, "inspections": 0},
    "TYRE-28": {"stock": 0, "price_cents": 3200, "inspections": 0},
}
PRICES = {sku: [{"time": 0.0, "price_cents": item["price_cents"]}] for sku, item in ITEMS.items()}


@server.tool(read_only=True, sku=TEXT)
def get_item(sku: str) -> Json:
    """An item's stock and price."""
    return ITEMS[sku]


@server.tool(sku=TEXT, price_cents=COUNT)
def set_price(sku: str, price_cents: int) -> Json:
    """Change an item's price."""
    ITEMS[sku]["price_cents"] = price_cents
    PRICES[sku].append({"time": time.time(), "price_cents": price_cents})
    return ITEMS[sku]


@server.tool(sku=TEXT, stock=COUNT)
def set_stock(sku: str, stock: int) -> Json:
    """Change how many are in the warehouse."""
    ITEMS[sku]["stock"] = stock
    return ITEMS[sku]


@server.tool(sku=TEXT, inspections=COUNT)
def set_inspections(sku: str, inspections: int) -> Json:
    """Change how often an item has been inspected."""
    ITEMS[sku]["inspections"] = inspections
    return ITEMS[sku]


@server.tool(read_only=True)
def price_history() -> Json:
    """Every price that each item has had."""
    return PRICES


if __name__ == "__main__":
    server.run()
