"""The upstream's results: a JSON list of customers in a text block, each with an email address and a phone number."""

import json
from functools import cache


def _customer(number):
    return {
        "id": f"C-{number:06}",
        "name": f"Customer {number}",
        "email": f"customer.{number}@example.com",
        "phone": f"+44 20 7946 {number % 1000:04}",
        "orders": number % 17,
        "note": "Prefers delivery before noon, to the side entrance.",
    }


@cache
def records(kilobytes):
    each = len(json.dumps(_customer(100))) + 2
    return [_customer(number) for number in range(round(kilobytes * 1024 / each))]


@cache
def customers(kilobytes):
    return json.dumps(records(kilobytes))


@cache
def articles(kilobytes):
    """The same size and form, with nothing to mask."""
    text = customers(kilobytes).replace('"email"', '"photo"').replace('"phone"', '"shelf"')
    return text.replace("@example.com", "-example.png").replace("+44 ", "row ")


@cache
def masked_customers(kilobytes):
    hidden = {"email": "[REDACTED:email]", "phone": "[REDACTED:phone]"}
    return json.dumps([customer | hidden for customer in json.loads(customers(kilobytes))])
