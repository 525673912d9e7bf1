"""Who may call the gateway, and the credentials that the gateway holds for its upstreams.

A caller presents a gateway token (`tokens`) or an OpenID provider's JWT (`oidc`). Either becomes a `Token`, whose
`Scopes` say what it may do. Upstream credentials are encrypted in the `Vault`, and `oauth` obtains and renews those
that expire. The vault's and the audit's keys are derived from one `MasterKey`.
"""
