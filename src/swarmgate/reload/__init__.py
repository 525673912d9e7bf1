"""Changes a gateway while calls run: a reload, an override, a deploy or a new secret.

Each ends by putting a new configuration in force through `Settings.replace`, or by listing the connectors again. A
connector that is replaced finishes its running calls first. `broadcast` has the other replicas of a fleet reload too.
"""
