"""trollfn's compiled engines. Private: trollfn loads this package on first use, and nothing else should."""
