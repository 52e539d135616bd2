"""An exported model as one `nn.Module` of plain tensor operations, and that module as an ONNX file."""
