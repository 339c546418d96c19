"""The LightningModule and its callbacks, on plain arguments."""
