"""A formula in ordinary torch code becomes a program: plain data, which any backend can run or print."""
