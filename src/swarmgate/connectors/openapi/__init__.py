"""Connectors made from an OpenAPI 3.0 or 3.1 spec.

`document` reads the text, `operations` makes a tool of each operation with the help of `schemas` and `bodies`, and
`styles` and `security` put a call's arguments and credentials into a request.
"""
