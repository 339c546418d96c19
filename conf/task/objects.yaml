# @package _global_
defaults:
  - override /head: centres
  - override /recipe: objects

# task.classes and task.most follow from the labels.
task:
  _target_: scnn.tasks.objects.ObjectsTask
