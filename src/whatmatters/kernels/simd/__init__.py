"""Operations that Numba does not find by itself, in LLVM's own terms."""
