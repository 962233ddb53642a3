"""The two ways to fit boxes: by least squares, and jointly with the tags by gradient descent."""
