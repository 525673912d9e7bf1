"""How long things are kept: bodies that expire, what is erased on request, and copies against loss.

Nothing here changes a signed record, so the chains verify as before.
"""
