_target_: scnn.tasks.box.BoxTask
