"""What manifests and OpenAPI specs share: an HTTP API that is described in a file, served as a connector.

A kind turns arguments into a `Message`, using `parts` for every part that an argument fills. `RestConnector` sends
it through the egress guard, and `results` turns the reply into what an agent reads.
"""
