"""The checks behind `trollfn.testing`."""
