"""From the text of a query to the probability that each item satisfies it."""
