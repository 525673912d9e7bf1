"""The stages of the pipeline, one concern each.

`pipeline.py` gives their order; shared state and handoffs stand apart.
"""
