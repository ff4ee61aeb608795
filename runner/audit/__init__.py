"""`clipskew audit`: what a classifier on a user's images leans on, and a better classifier."""
