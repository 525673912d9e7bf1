"""The customer records, personal data and all."""

from swarmgate.demo.examples.server import TEXT, Json, Server

server = Server("customers")

CUSTOMERS = {
    "C-17": {
        "company": "Example Cycles",
        "email": "orders@cycles.example",
        "phone": "+44 20 7946 0958",
        "note": "Pays with card 4111 1111 1111 1111",
    }
}


@server.tool(read_only=True, id=TEXT)
def get_customer(id: str) -> Json:
    """A customer's record."""
    return CUSTOMERS[id]


@server.tool(id=TEXT, note=TEXT)
def set_note(id: str, note: str) -> Json:
    """Replace the note on a customer."""
    CUSTOMERS[id]["note"] = note
    return CUSTOMERS[id]


if __name__ == "__main__":
    server.run()
