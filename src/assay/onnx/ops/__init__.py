"""What ONNX's ops mean, in NumPy on traced arrays: a file a family. `table` says how to write one."""
