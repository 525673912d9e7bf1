"""The gateway as an OAuth client of its upstreams.

A *provider* is an authorization server. `discovery` finds an upstream's, and a *client* is the gateway's registration
there. `login` and the client credentials grant each give a *pass*, which is a client with its tokens. The vault keeps
one for each connector, and that connector's `TokenSource` renews it.
"""
