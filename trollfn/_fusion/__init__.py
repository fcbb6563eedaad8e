"""`fuse`: records a whole function as a graph, rewrites that graph in a few passes, and runs it."""
