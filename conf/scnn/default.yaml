m: 8
N: 16
rule: moments
norm: batch
