# The paper's Table 5. Add data=CELEBA irrelevant_images=WATERBIRDS.
study: visual_distiller
model: ViT-L-14  # the paper does not say which
label: [Black_Hair, Brown_Hair, Gray_Hair, Wavy_Hair]
group: Male
method: [erm_one_epoch, erm, reweighted]
projection: [none, irrelevant_image, bald_opposite, bald_both, bald_same]
