"""Runtime support for a worker process: admission control, shared memory, background threads and logging."""
