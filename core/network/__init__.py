"""The 8-bit convolutional network runtime and its input normalisation, used by the locator and the matcher."""
