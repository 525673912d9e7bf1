"""The MCP door. `endpoint` tells the eras apart; `modern` and `legacy` each end their own; `listing` serves both."""
