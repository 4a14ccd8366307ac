"""Where and how work runs: devices, memory, CUDA graphs, compiling, and several processes."""
