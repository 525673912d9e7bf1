"""Replicas acting as one.

The records are the truth, and each replica holds a copy of what a call must not wait for. `peers` carries word of a
change, and `following` takes it on. A replica that may have missed some reads everything again.
"""
