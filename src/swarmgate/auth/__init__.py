"""Who may act and with which credentials: the master key, tokens and the vault."""
