"""The gateway as an A2A agent, at /a2a.

`endpoint` reads a JSON-RPC request and passes it to `methods`. A message names one tool (`requests`) and starts a task.
A `TaskRunner` (`runner`) takes the task's call through the pipeline, and publishes each change to the task store. All
other methods only use the store, so any replica can serve them. `views` and `card` build what clients see.
"""
