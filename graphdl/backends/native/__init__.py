"""The native back end: a compiler from programs to machine code, through LLVM."""
