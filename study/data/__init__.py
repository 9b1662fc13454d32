"""Sources of images, their splits, and batches."""
