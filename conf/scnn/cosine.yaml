# A fixed basis: nothing to find in the frames, so it trains on crops and exports whole.
m: 7
N: 16
rule: projection
norm: batch
basis: cosine
