"""`swarmgate demo`: the real gateway, over HTTP, in front of a made-up supply-chain company's systems.

The *stage* is the running gateway and its temporary folder. A *scene* shows one protection, and fails
if it did not act.
"""
