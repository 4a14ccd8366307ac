"""From a folder as its owner has it to batches. Only `loader` imports torch."""
