# The plain branch, the causal branch and both, beside the baselines. Give data=DATA.
study: causal_multilabel
variant: [linear, q2l, decoder, causal_only, causal]
