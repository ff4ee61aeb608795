# Train on one data set, and score the labels that another shares. Give data=DATA target=DATA.
study: causal_multilabel
test_on: target
variant: [linear, decoder, q2l, causal]
