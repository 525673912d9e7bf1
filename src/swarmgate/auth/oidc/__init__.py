"""Callers who sign in with an OpenID provider's JWT.

`keys` keeps the provider's public keys, `claims` checks a JWT and finds its grant, and `callers` makes a token of it.
Those three are imported only if `auth.oidc` is set.
"""
