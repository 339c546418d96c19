# @package _global_
scheme:
  _target_: scnn.schemes.Stack
  k: 4
input: change
recipe:
  crop_snippets: true
