"""Tools use presenters, and presenters use models, never the other way round."""
