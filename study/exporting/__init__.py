"""From a run folder to one model file, and from that file to predictions. Needs torch, and never Ray."""
