"""The company's systems, as small connectors on the SDK. They have no locking, and all their data is made up."""
