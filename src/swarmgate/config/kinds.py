"""The kinds of data that are masked."""

from typing import Annotated

from pydantic import AfterValidator

KINDS = (
    "email",
    "password",
    "secret",
    "credit_card",
    "ssn",
    "phone",
    "api_key",
    "token",
    "date_of_birth",
    "bank_account",
    "iban",
    "passport",
    "driving_licence",
    "private_key",
    "custom",
)


def _kind(kind: str) -> str:
    if (folded := kind.strip().lower().replace("-", "_")) not in KINDS:
        raise ValueError(f"is not a kind of masked data. The kinds are: {', '.join(KINDS)}")
    return folded


Kind = Annotated[str, AfterValidator(_kind)]
