"""The soak: many agents use every feature at once, for a long time, while upstreams fail.

`rounds` starts the processes and runs the load in rounds. The load comes from four workloads: `agents`, `counters`,
`noise` and `people`, whose errands are in `office` and `confinement`. Each has `connectors` for the configuration,
`tasks` for one round, and `faults`, which prints its figures and yields whatever went wrong.

After each round the load drains, and `census` counts what the gateway still holds. `growth` judges those counts, and
`records` compares the audit chain with what the agents saw.
"""
