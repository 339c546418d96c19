# The default without FastICA, whose rotation changes no output under batch norm.
m: 8
N: 16
rule: projection
norm: batch
ica: false
