"""One module for each label format. Only these convert between a file's boxes and `x1 y1 x2 y2`."""
