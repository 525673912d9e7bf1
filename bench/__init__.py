"""`make bench`: each suite measures its contenders in turn within one run, and reports ratios.

A suite is a module with `async def run(rig)`, listed in `__main__.SUITES`. The `rig` starts the processes, and `load`
sends the calls and checks each reply. A *contender* is one of the servers that are compared, and a *turn* is a short
time in which one of them is under load. Turns alternate, so that the machine's changing speed affects all alike.
"""
