"""From a dataset to a trained model. Start with `trainer.py`."""
