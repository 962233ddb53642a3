"""What every recommender shares, boxes or not: ids, exclusions, result frames and files."""
