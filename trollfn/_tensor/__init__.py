"""Everything in plain tensor operations, along the last dimension. It runs on any device."""
