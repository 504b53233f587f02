"""What the lowerings of the ONNX, PyTorch and Keras front ends share. None of it is public."""
