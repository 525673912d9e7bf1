"""Values that are kept for a caller for a limited time, in memory or in Redis."""
