"""The passes over a graph, one in each file. `pipeline.py` has their order."""
