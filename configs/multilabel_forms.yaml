# Each form of the intervention, on a fifth of the training images that is held out. No test image
# is read. Give data=DATA.
study: causal_multilabel
test_on: held_out
variant: [linear, decoder, zero, literal, interacting, dictionary, resampled, adjusted, merged_loss]
