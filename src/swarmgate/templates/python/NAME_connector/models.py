"""What may leave the process. A field that is not declared here never does."""

from swarmgate.sdk import Field, Model


class Item(Model):
    sku: str
    stock: int
    price_cents: int = Field(description="In cents; divide by 100 to show it.")
