"""Calls that wait for a person. `guard` makes a call wait, `requests` stores what was asked, and `admin` decides."""
