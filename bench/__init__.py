"""`make bench`: each suite measures its contenders in turn within one run, and reports ratios."""
