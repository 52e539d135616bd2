"""Several studies side by side: `study compare`."""
