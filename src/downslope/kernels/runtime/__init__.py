"""What all compiled code stands on: the processor, LLVM IR, raw memory, Numba's cache and threads."""
