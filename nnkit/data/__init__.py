"""What users give besides a model: photos, arrays, data sets, labels and dumps."""
