"""How users add methods: the registry, plug-in files, and what a notebook registers."""
