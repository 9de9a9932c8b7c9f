"""Export of a saved model as an ONNX graph."""
