m: 4
N: 16
rule: projection
norm: batch
ica: false
