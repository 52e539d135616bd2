"""Opens what earlier releases stored. No other code knows an earlier format; CHANGELOG.md lists them.

Each function takes a record's raw JSON and returns it in today's form. Nothing on disk is changed.
"""

FORMAT = 4  # of the run folders and models that this release writes
