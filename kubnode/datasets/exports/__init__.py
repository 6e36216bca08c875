"""What labelling tools export: COCO, YOLO, Label Studio's JSON, CVAT's XML, and tables of points or boxes."""
