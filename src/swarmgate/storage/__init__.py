"""The two stores. `live` holds what is true now and may be lost; `records` holds what must survive."""
