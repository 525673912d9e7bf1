"""The web console at /console. A *page* is a template over the answer of one act, and changes things only by acts."""
