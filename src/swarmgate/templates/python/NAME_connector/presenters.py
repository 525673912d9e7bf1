"""How each model is shown to an agent."""

from swarmgate.sdk import Presenter, table

from .models import Item

ITEM = Presenter(
    Item,
    limit=20,
    blocks=[table("sku", "stock")],
    suggest=lambda item: {"set_stock": f"{item['sku']} is sold out"} if item["stock"] == 0 else {},
)
