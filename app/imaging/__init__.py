"""Image processing: decoding input files, detecting their faces and rendering output images."""
