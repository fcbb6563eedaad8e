"""The benchmark. `python -m bench --help` lists its options."""
