"""Values that are known by their shape or checksum, and so need no name.

A `Shape` has two halves. Its hint joins the hints of all the others in one RE2 set, which reads every text once. Its
`find` runs only on a text in which the hint matched, and does the exact work: boundaries, checksums and the context
that tells a value from its look-alikes.

- `key_formats` has the table of vendors' keys and password hashes.
- `credentials` finds private keys, JWTs and passwords in connection strings.
- `personal` finds email addresses, phone numbers and social security numbers.
- `banking` finds payment cards and IBANs.
- `patterns` makes shapes from the operator's `mask.patterns`.
"""

from swarmgate.masking.shapes import banking, credentials, personal
from swarmgate.masking.shapes.key_formats import DELEGATION_TOKEN, KEY_FORMATS
from swarmgate.masking.shapes.patterns import pattern_shapes
from swarmgate.masking.shapes.shape import Shape, Span

__all__ = ["ALWAYS", "SHAPES", "Shape", "Span", "pattern_shapes"]

# Shapes are applied in this order. A URL's password goes before `password@host` can pass for an email address, a key
# that holds a JWT before the JWT, and an IBAN before its digits can pass for a card.
SHAPES = (
    *credentials.PRIVATE_KEYS,
    *credentials.PASSWORDS,
    *(each.shape() for each in KEY_FORMATS),
    credentials.JWT,
    *personal.EMAILS,
    banking.IBAN,
    banking.CARD,
    personal.SSN,
    personal.PHONE,
)

# The gateway's own delegation tokens carry unmasked state, so no mode and no token reveals them.
ALWAYS = (DELEGATION_TOKEN.shape(),)
