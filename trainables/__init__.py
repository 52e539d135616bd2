"""How one stage trains, from arrays to arrays. Only `worker` knows of Ray."""
