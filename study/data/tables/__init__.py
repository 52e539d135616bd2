"""Label tables: their files, cells and rows."""
