"""Average precision, by the rules of COCO and of Pascal VOC. Nothing here imports torch."""
