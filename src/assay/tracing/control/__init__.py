"""`cond`, `while_loop`, `scan`, `grad` and `vmap`: functions that take a function and trace it as a region.

- `branches`, `loops`, `gradients`, `custom`, `mapping`: each in a trace, and in plain Python
- `trees`, `forms`: nested values, and the types of their leaves
- `effects`: finds changes to Python objects, which a region can't repeat
- `eager`, `live`: the traces that serve one call outside `jit`
"""
