"""All the low-level code: compiling, caching, threads and vector instructions.

host        what this processor offers
vector_ir   arithmetic and loops as LLVM IR, used by every code generator here
pointers    raw memory and C structs for Numba, which unlike arrays need no reference counts
lanes       a vector type for Numba, so that vector code reads like scalar code
compiling   Numba's options and its disk cache
team        threads that share a step without returning to Python
tiles       the register tile of a matrix product
products    the products that a network and Muon need, from tiles
rows        shuffling, and gathering rows of data into panels
rule_code   a rule's formula as machine code
updates     one update of many arrays: check, clip, step, count
ndarrays    the same update, on NumPy arrays checked without leaving compiled code
"""
