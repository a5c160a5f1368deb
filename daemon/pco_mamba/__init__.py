"""PCo-Mamba: piano continuation as a stream. `engine` is the way in."""
