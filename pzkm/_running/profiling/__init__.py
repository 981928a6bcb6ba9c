"""What a model costs: counted from its graph, and timed in ONNX Runtime."""
