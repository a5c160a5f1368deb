"""`nexttake train`: the data, a simulated studio, one loop, and each network's task."""
