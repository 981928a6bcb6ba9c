"""What edits and passes need to know about an ONNX graph: who makes and reads what, types, and faults."""
