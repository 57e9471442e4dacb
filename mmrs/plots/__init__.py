"""Pictures of detections, training runs and benchmarks. Nothing here imports torch."""
