# A Bayesian search for the weights of Eq. 23, on validation. Only their ratios matter, so loss.iou stays at 1.
program: train.py
name: loss_weights
project: scnn
method: bayes
run_cap: 40
metric: {name: val/mean_iou, goal: maximize}
parameters:
  data: {value: dac}
  data.root: {value: data/dac}
  head: {value: single_cell}
  loss.coord: {distribution: log_uniform_values, min: 1.0, max: 300.0}
  loss.fit: {distribution: log_uniform_values, min: 0.1, max: 100.0}
  loss.conf: {distribution: log_uniform_values, min: 0.05, max: 5.0}
command: ["${env}", "${interpreter}", "${program}", "${args_no_hyphens}"]
