"""The maths, on tensors. Imports torch and numpy only."""
