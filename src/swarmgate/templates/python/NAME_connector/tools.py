"""What an agent can do."""

from typing import Annotated, Any

from swarmgate.sdk import Connector, Field, ToolError

from .presenters import ITEM

connector = Connector("NAME")

Row = dict[str, Any]
ROWS: dict[str, Row] = {  # Put your database or API in its place.
    "CHAIN-9": {"sku": "CHAIN-9", "stock": 120, "price_cents": 1850, "cost_cents": 700},
    "TYRE-28": {"sku": "TYRE-28", "stock": 0, "price_cents": 3200, "cost_cents": 1100},
}


@connector.query(returns=ITEM)
def list_items() -> list[Row]:
    """Every item, with its stock and price."""
    return list(ROWS.values())


@connector.mutation(returns=ITEM)
def set_stock(sku: str, stock: Annotated[int, Field(ge=0, description="How many there are now.")]) -> Row:
    """Change how many of an item are in the warehouse."""
    if sku not in ROWS:
        raise ToolError("ITEM_NOT_FOUND", f"There is no item {sku}.", recovery="List the items.", next=["list_items"])
    ROWS[sku]["stock"] = stock
    return ROWS[sku]
