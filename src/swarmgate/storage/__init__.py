"""Where the gateway keeps its data.

`records` is the database, for everything that must survive a restart: SQLite in the data folder (`folder`), or
PostgreSQL in a fleet. State that may be lost is in memory, or in Redis for a fleet. `redis` has the connection for
that, and each feature has its own stores. `expiring` is a store that paging and references both use.
"""
