"""What was held and what ran, over time, and the report of it."""
