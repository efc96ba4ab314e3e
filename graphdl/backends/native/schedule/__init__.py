"""How kernels are cut into tasks and tiles, put in order, and given memory."""
