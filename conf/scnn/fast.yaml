# The statistical detector that kept within 2 points of the per-frame network on validation (docs/results.md).
m: 8
N: 16
rule: projection
norm: batch
ica: false
