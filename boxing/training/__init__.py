"""What training needs beyond gradients: optimisers, strategies, checkpoints and an accuracy check."""
