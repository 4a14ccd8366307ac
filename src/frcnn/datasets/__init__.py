"""From a folder as its owner has it to a checked `Dataset`. Start with `discovery.py`.

Nothing here imports torch.
"""
