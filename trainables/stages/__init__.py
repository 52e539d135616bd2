"""One stage of a study, from its input files to its output files."""
