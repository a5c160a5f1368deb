"""What the engines' compiled CPU kernels are built from."""
