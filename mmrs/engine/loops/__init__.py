"""The training and scoring loops, and what they do to a model's weights."""
