"""The DBSCAN density screen."""
