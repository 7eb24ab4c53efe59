"""Time and memory benchmarks of every route and command, on small and large inputs."""
