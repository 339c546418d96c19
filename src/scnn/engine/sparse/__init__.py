"""The fast path for a scheme that computes only where a snippet moves. Its reference is `scnn.schemes.motion`.

`motion` finds the moving cells, and `layout` gives each of their places a row. A feature map is then a `table` of
rows. `rewriting` turns a backbone into `blocks` that take and give tables, and `pipeline` joins all these.
"""
