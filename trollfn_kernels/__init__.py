"""trollfn's Triton kernels. Private: trollfn loads this package on first use, and nothing else should."""
