"""One reader for each format of labels. Each gives the same table, `scnn.data.labels.Labels`.

`videos.find` is the way in: it walks a folder into a `tree.Tree`, and offers that to each reader in turn.
"""
