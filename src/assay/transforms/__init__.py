"""Transforms from graph to graph: differentiation and batching. The rules for each op are in `ops`."""
