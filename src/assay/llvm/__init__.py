"""Loop IR to LLVM IR to machine code. No other package imports llvmlite."""
