"""Pretrained towers: their names, weights and tokenizers."""
