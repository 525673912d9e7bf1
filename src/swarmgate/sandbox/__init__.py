"""Runs untrusted JavaScript.

A *bundle* is one script, which `bundler` makes from a project. A *worker* is a Deno process with no permissions, which
runs at most one bundle in its life: `confine` limits the process, and worker.js runs inside it. An *isolate* is a
worker with a bundle booted in it. `Sandbox.start` makes one from a spare worker and the `code_cache`.

The gateway, called the *host*, exchanges `frames` with the worker over pipes and trusts none that it receives. It
performs all `effects`, such as HTTP requests, on the bundle's behalf. A `watchdog` ends a worker that takes too much
time or memory, and `faults` names the ways in which a call can fail. `saved_states` keeps bundles' states on disk.

A *runtime* is a bundle of the gateway's own, which runs code that it is given and passes that code's requests to the
host. The package `scripts` has the only one.
"""
