"""`swarmgate demo` runs the real gateway, over HTTP, in front of a made-up supply-chain company's systems.

The *stage* is the running gateway and its temporary folder. The `story` comes first: the same agents work with and
without the gateway, and their lost updates are counted. Each *scene* then shows one protection, and fails if that
protection did not act. At the end, `live` keeps a swarm working and opens the console on it.
"""
