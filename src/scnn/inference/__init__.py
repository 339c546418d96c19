"""Using a trained detector: checkpoints, prediction, evaluation and export."""
