"""Detection of outlier clusters and of new segments in the stream."""
