"""The stores in which GPU libraries and compilers keep their kernels."""
