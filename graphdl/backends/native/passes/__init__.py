"""From a program to fused kernels."""
