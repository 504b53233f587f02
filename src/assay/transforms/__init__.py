"""Transforms from graph to graph: differentiation, batching and sharding. Each op's rules are in `ops`."""
