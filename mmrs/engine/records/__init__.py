"""What a run writes: its checkpoints, metrics, log and progress."""
