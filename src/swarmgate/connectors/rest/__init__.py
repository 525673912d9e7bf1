"""What manifests and OpenAPI specs share: serving an HTTP API that a file describes as a connector.

A subclass of `RestConnector` reads the description, and puts each call's arguments into a `RequestBuilder` with the
encoders in `request`. `RestConnector` sends it through the egress guard, and `results` turns the reply into what an
agent reads.
"""
