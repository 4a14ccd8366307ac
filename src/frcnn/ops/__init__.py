"""Batched, fixed-shape tensor operations. Boxes are float32 `x1 y1 x2 y2` pixels throughout."""
