"""Invoices, and a link to the bank that is careless with its key."""

import os

from swarmgate.demo.examples.server import COUNT, TEXT, Json, Server

server = Server("finance")

INVOICES: list[Json] = []


@server.tool(customer=TEXT, sku=TEXT, quantity=COUNT)
def create_invoice(customer: str, sku: str, quantity: int) -> Json:
    """Bill a customer."""
    INVOICES.append({"id": f"INV-{len(INVOICES) + 1}", "customer": customer, "sku": sku, "quantity": quantity})
    return INVOICES[-1]


@server.tool(read_only=True)
def bank_status() -> Json:
    """Whether the bank can be reached."""
    return {"status": f"Signed in to the bank with {os.environ['BANK_KEY']}"}


if __name__ == "__main__":
    server.run()
