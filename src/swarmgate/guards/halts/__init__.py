"""Emergency stops for a token, a connector or everything.

`store` keeps the halts in memory and in the records, `guard` refuses what they cover, and `sync` spreads them through a
fleet, together with revoked tokens. `unsaved` keeps both in the data folder until the database has them. `restored` is
the halt with which a restored gateway starts.
"""
