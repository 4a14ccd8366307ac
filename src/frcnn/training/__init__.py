"""From a dataset to a trained model. Start with `loop.py`."""
