"""From a run folder to one model file, its card and its ONNX graph. Needs torch, and never Ray."""
