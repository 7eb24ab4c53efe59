"""Readers for the published label formats: COCO, Pascal VOC, WIDER FACE and YOLO."""
