"""What tests share: the real gateway and its clients (`gateway`), a clock that can skip ahead (`clock`), upstreams on
loopback (`servers`, `misbehaving`, `recording_api`), real Redis and PostgreSQL (`stores`), and programs that others
wrote (`outside`).
"""
