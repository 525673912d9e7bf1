"""A connector that uses all of the SDK. Every value that must stay inside begins with LEAK."""

import asyncio
import os
from dataclasses import dataclass
from typing import Annotated

from sqlalchemy import create_engine, text

from swarmgate.sdk import (
    Connector,
    Context,
    Field,
    Handoff,
    Hidden,
    Model,
    Presenter,
    ToolError,
    Workflow,
    chart,
    mermaid,
    summary,
    table,
)

connector = Connector("shop", instructions="Sells things.", secrets=["SHOP_KEY", "ABSENT"])
print("noise on standard output")


class Buyer(Model):
    name: str
    tax_code: str
    rating: Hidden[str] = ""


class Line(Model):
    sku: str
    cost: str


class Sku(Model):
    sku: str


class Invoice(Model):
    id: str
    cents: int = Field(description="In cents; divide by 100 to show it.")
    date_of_birth: str
    buyer: Buyer
    lines: list[Line]
    margin: Hidden[str] = ""


INVOICE = Presenter(
    Invoice,
    rules=["Never round an amount."],
    limit=2,
    nested={"buyer": Presenter(Buyer, redact=["tax_code"]), "lines": Presenter(Sku, limit=1)},
    blocks=[table(), mermaid("buyer.tax_code", "id"), chart("date_of_birth", "cents"), summary(repr)],
    suggest=lambda invoice: {"pay": f"Settle {invoice['id']}", "bank__transfer": "Or wire it"},
)


@dataclass
class StoredBuyer:
    name: str = "Ann | <b>"
    tax_code: str = "LEAK-tax"
    rating: str = "LEAK-rating"
    password_hash: str = "LEAK-hash"


def stored(id):
    lines = [{"sku": "A", "cost": "LEAK-cost", "supplier": "LEAK-supplier"}, {"sku": "LEAK-cut", "cost": "1"}]
    own = {"margin": "LEAK-margin", "tenant": "LEAK-tenant"}
    return {"id": id, "cents": 250, "date_of_birth": "3 May 1980", "buyer": StoredBuyer(), "lines": lines, **own}


PRICES = {"A": 1}
SEEN = []
CHECKOUT = Workflow({"cart": {"PAID": "done"}, "done": {}})


@connector.middleware
async def note(call, proceed):
    SEEN.append(call.tool)
    return stored("from-middleware") if call.arguments.get("id") == "cached" else await proceed()


@connector.query(returns=INVOICE)
def get_invoice(id: Annotated[str, Field(description="The invoice's number.")]):
    """One invoice."""
    if id == "absent":
        raise ToolError("NOT_FOUND", "No <such> invoice.", recovery="List them.", next=["list_invoices"])
    if id == "crash":
        raise RuntimeError("LEAK-exception")
    return stored(id) | ({"cents": "LEAK-mistyped"} if id == "mistyped" else {})


@connector.query(returns=INVOICE)
async def list_invoices():
    return [stored("1"), stored("2"), stored("LEAK-third")]


@connector.query(returns=Sku)
def from_database():
    with create_engine("sqlite://").connect() as database:
        return database.execute(text("SELECT 'A' AS sku, 'LEAK-column' AS cost")).all()


@connector.query
def unpresented():
    return stored("1")


@connector.query
def seen():
    return " ".join(SEEN)


@connector.query(reads=["price.{sku}"])
def get_price(sku: str):
    return PRICES[sku]


@connector.mutation(writes=["price.{sku}"])
def set_price(sku: str, price: int):
    PRICES[sku] = price


@connector.action(writes=["receipt.{id}"], state={"receipt.*": {"mark": "immutable"}})
def issue_receipt(id: str):
    return os._exit(3) if id == "exit" else "issued"


@connector.action(gate=CHECKOUT.gate("cart", fires="PAID"))
def pay():
    return "paid"


@connector.action(gate=CHECKOUT.gate("done"))
def ship():
    return "shipped"


@connector.query
def escalate():
    return Handoff("billing", "A refund", {"invoice": "7"})


@connector.query
def work(context: Context):
    context.progress(1, 2, "halfway")
    return context.trace.fields()["traceparent"]


@connector.query
def secret_length(name: str, context: Context):
    return len(context.secrets[name])


@connector.query
def intent(context: Context):
    return f"{context.delegation.intent} {context.delegation.state}"


@connector.query
async def fetch(url: str, context: Context):
    return (await context.http.request("POST", url, params={"q": "a&b"}, json={"n": 1})).text


MEETING = asyncio.Barrier(3)


@connector.action
async def meet():
    return await MEETING.wait()


@connector.resource("shop://invoices/{id}", returns=INVOICE)
def invoice(id: str):
    return stored(id)


@connector.prompt
def chase(id: str, tone: str = "kind"):
    """Ask for payment."""
    return f"Write a {tone} reminder for {id}."


if __name__ == "__main__":
    connector.run()
