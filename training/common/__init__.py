"""What every recipe shares: the training loop, checkpoints, optimisers and export."""
