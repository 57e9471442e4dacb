"""Replaying a batch's forward pass, loss and backward pass as one CUDA graph."""
