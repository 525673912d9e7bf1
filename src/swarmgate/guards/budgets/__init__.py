"""Budgets that stop a runaway loop."""
