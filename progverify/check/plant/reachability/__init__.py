"""The reachability engine: compiled kernels that propagate zonotopes through a transition system.

`tape` turns terms into arrays, so the kernels are compiled once for all specs. From the bottom up,
they are `bounds`, `elementary`, `forms`, `relaxations`, `operations`, `interpreter`, `zonotopes`,
`validated_ode` and `transitions`. `engine` is their Python interface.
"""
