"""How one stage trains, from arrays to arrays. Only `tune` knows of Ray."""
