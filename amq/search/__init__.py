"""Read-only views: lists, threads, search and its index."""
