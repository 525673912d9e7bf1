"""Serves an OpenAPI 3.0 or 3.1 spec as a connector, with one tool for each operation.

`document` parses the text and resolves references. `spec` chooses the operations, and makes a tool of each with the
help of `arguments`, `bodies` and `schemas`. For a call, `operation` puts the arguments into a request in the `styles`
that the spec declares, and `security` adds the credentials.
"""
