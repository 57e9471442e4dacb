"""The quick learner: a small head on a starter's frozen features. It needs no torch."""
