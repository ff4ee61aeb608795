# K-means confounders against none, random ones, and one for each label. Give data=DATA.
study: causal_multilabel
variant: [linear, decoder, zero, random_confounders, label_confounders, causal]
