"""Reads the unoptimised LLVM IR that clang prints. Nothing is parsed until it is asked for."""
