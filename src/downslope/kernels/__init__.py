"""All the low-level code: compiling, caching, threads and vector instructions."""
