# The rule of the paper, with batch norm.
m: 8
N: 16
rule: moments
norm: batch
