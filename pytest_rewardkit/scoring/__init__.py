"""Scores, rules and their aggregation. Pure: nothing here touches the disk."""
