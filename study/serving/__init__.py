"""From a model file to answers. Needs torch, and neither Ray nor a run folder."""
