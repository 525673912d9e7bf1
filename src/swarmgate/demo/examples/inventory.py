"""The warehouse's stock and prices."""

import time

from pydantic import PositiveInt

from swarmgate.sdk import Connector, Model, ToolError

connector = Connector("inventory")


class Item(Model):
    stock: int
    price_cents: int
    inspections: int = 0


class Price(Model):
    time: float
    price_cents: int


ITEMS = {"CHAIN-9": Item(stock=120, price_cents=1850), "TYRE-28": Item(stock=0, price_cents=3200)}
PRICES = {sku: [Price(time=0, price_cents=item.price_cents)] for sku, item in ITEMS.items()}


def _item(sku: str) -> Item:
    if sku not in ITEMS:
        raise ToolError("ITEM_NOT_FOUND", f"There is no item {sku}.", recovery=f"Use one of: {', '.join(ITEMS)}.")
    return ITEMS[sku]


@connector.query(returns=Item)
async def get_item(sku: str) -> Item:
    """An item's stock and price."""
    return _item(sku)


@connector.mutation(returns=Item)
async def set_price(sku: str, price_cents: PositiveInt) -> Item:
    """Change an item's price."""
    _item(sku).price_cents = price_cents
    PRICES[sku].append(Price(time=time.time(), price_cents=price_cents))
    return _item(sku)


@connector.mutation(returns=Item)
async def set_stock(sku: str, stock: PositiveInt) -> Item:
    """Change how many are in the warehouse."""
    _item(sku).stock = stock
    return _item(sku)


@connector.mutation(returns=Item)
async def set_inspections(sku: str, inspections: PositiveInt) -> Item:
    """Change how often an item has been inspected."""
    _item(sku).inspections = inspections
    return _item(sku)


@connector.query(returns=Price)
async def price_history(sku: str, last: PositiveInt = 100) -> list[Price]:
    """The latest prices that an item has had."""
    _item(sku)
    return PRICES[sku][-last:]
