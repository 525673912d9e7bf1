"""Shared state in the pipeline.

It holds what is declared (`book`, `keyed`), the stages that enforce it, and what agents are told.
"""
