"""Tables typed by their column roles, as the arrays that the kernels read."""
