"""Face image quality: sharpness and exposure metrics, and the quality issues derived from them."""
