"""The network. Start with `faster_rcnn.py`.

Shape legend: B images of H x W pixels, K classes, C pyramid channels, A anchors, R proposals,
G labelled rows, S sampled examples, D detections.
"""
