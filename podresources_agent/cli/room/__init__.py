"""Works out, for `fit` and `why`, how many copies of a pod the nodes have room for, and what to move."""
