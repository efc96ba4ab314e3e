"""From scheduled kernels to LLVM text and machine code."""
