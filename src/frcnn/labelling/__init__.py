"""The labelling loop: which images a person should label or check next. Start with `batch.py`."""
