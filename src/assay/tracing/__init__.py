"""The NumPy front end: `jit` and `explain`.

A trace runs a copy of the user's function that can reach nothing real. Whatever it asks for (an argument, a
global, an attribute, an item) comes through a `Reader`, which hands out a stand-in and records in `Guards`
how a later call can fetch the same thing and test that the trace still holds. The stand-ins refuse every
change, so giving up half-way is harmless: the function then runs as plain Python.

- `jit`, `jitted`, `dispatch`: the decorator, the object it returns, and the choice of a variant for a call
- `attempt`, `results`, `guards`, `history`, `limits`: one trace, and the Python generated from it
- `reader`, `containers`, `proxy`, `objects`, `functions`, `library`, `substitutes`, `draws`: the stand-ins
  for Python values
- `transforms`, `control`: `grad`, `vmap`, branches and loops, which trace a function as a region
- `arrays`: the stand-ins for arrays, run-time scalars and NumPy itself
"""
