"""The protections on the call path, one in each folder.

A folder's `guard.py` holds a subclass of `pipeline.guard.Guard`, which `app.py` lists. If the guard has live state, the
folder's `open_store` gives it in memory or, in a fleet, on Redis. The operations in a folder's `admin.py` are found by
that name, and become routes under `/api/`.
"""
