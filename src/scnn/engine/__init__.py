"""Making a network fast. It knows no task, and no scheme by its class.

`engine.Engine` chooses one of the `pipelines`, and `runner.Runner` feeds it. For our kernels, `folding` freezes the
backbone's graph, and `fusion` rewrites it into `blocks`, each a convolution with its epilogue.
`sparse` does the same for the places that move.
"""
