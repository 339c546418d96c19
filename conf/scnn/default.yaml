m: 8
N: 16
rule: projection
norm: batch
