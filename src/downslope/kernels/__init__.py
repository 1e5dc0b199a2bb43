"""All the low-level code: compiling, caching, threads and vector instructions.

host        what this processor offers
vector_ir   arithmetic and loops as LLVM IR, used by every code generator here
pointers    raw memory and C structs for Numba, which unlike arrays need no reference counts
lanes       a vector type for Numba, so that vector code reads like scalar code
compiling   Numba's options and its disk cache
team        threads that share a step without returning to Python
products    the register-tiled matrix product
rule_code   a rule's formula as machine code
updates     one update of many arrays: check, clip, step, count
ndarrays    the same update, on NumPy arrays checked without leaving compiled code
"""
