"""Multi-label recognition: confounders, biased pairs, training and scoring."""
