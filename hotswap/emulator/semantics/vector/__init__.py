"""The vector ALU and the matrix unit."""
