"""Invoices, and a link to the bank that is careless with its key."""

import os
import time

from swarmgate.demo.examples.server import COUNT, TEXT, Json, Server

server = Server("finance")

INVOICES: list[Json] = []
BILLS: list[Json] = []


@server.tool(customer=TEXT, sku=TEXT, quantity=COUNT)
def create_invoice(customer: str, sku: str, quantity: int) -> Json:
    """Bill a customer."""
    INVOICES.append({"id": f"INV-{len(INVOICES) + 1}", "customer": customer, "sku": sku, "quantity": quantity})
    return INVOICES[-1]


@server.tool(id=TEXT, sku=TEXT, price_cents=COUNT)
def bill(id: str, sku: str, price_cents: int) -> Json:
    """Bill one item at the price given."""
    BILLS.append({"id": id, "sku": sku, "price_cents": price_cents, "time": time.time()})
    return BILLS[-1]


@server.tool(read_only=True)
def list_bills() -> Json:
    """Every bill so far."""
    return {"bills": BILLS}


@server.tool(read_only=True)
def bank_status() -> Json:
    """Whether the bank can be reached."""
    return {"status": f"Signed in to the bank with {os.environ['BANK_KEY']}"}


if __name__ == "__main__":
    server.run()
