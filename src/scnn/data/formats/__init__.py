"""One reader for each format of labels. Each gives the same table, `scnn.data.labels.Labels`."""
