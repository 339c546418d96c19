# The method as published, with its Eq. 14.
m: 8
N: 16
rule: moments
norm: paper
