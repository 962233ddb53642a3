"""The two kinds of fitted boxes, and the search that turns either into lists."""
