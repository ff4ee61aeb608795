# The number of confounders. Give data=DATA.
study: causal_multilabel
variant: [decoder, causal]
clusters: [20, 40, 80, 160, 400]
