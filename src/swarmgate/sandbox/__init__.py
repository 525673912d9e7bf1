"""Running untrusted JavaScript.

A *bundle* is one script. A *worker* is a Deno process with no permissions, which runs at most one bundle in its life.
An *isolate* is a worker with a bundle booted in it. The host owns every effect, and trusts no frame that it is sent.
"""
