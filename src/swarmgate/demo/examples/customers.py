"""The customer records, personal data and all."""

from swarmgate.sdk import Connector, Model, ToolError

connector = Connector("customers")

CUSTOMERS = {
    "C-17": {
        "company": "Example Cycles",
        "email": "orders@cycles.example",
        "phone": "+44 20 7946 0958",
        "note": "Pays with card 4111 1111 1111 1111",
        "credit_rating": "B, on watch",
    }
}
CUSTOMERS |= {f"C-{number}": CUSTOMERS["C-17"] | {"company": f"Example Shop {number}"} for number in range(100, 140)}


class Customer(Model):
    company: str
    email: str
    phone: str
    note: str


def _customer(id: str) -> dict[str, str]:
    if id not in CUSTOMERS:
        raise ToolError("CUSTOMER_NOT_FOUND", f"There is no customer {id}.")
    return CUSTOMERS[id]


@connector.query(returns=Customer)
def get_customer(id: str) -> dict[str, str]:
    """A customer's record."""
    return _customer(id)


@connector.mutation(returns=Customer)
def set_note(id: str, note: str) -> dict[str, str]:
    """Replace the note on a customer."""
    _customer(id)["note"] = note
    return _customer(id)
