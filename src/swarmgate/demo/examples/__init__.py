"""The company's systems: small connectors on the SDK, with no locking of their own. All their data is made up."""
