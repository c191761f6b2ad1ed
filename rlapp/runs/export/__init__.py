"""Writing a policy as SavedModel, ONNX or LiteRT."""
