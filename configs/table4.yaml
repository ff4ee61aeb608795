# The paper's Table 4. Add data=CELEBA irrelevant_images=WATERBIRDS.
study: visual_distiller
model: [RN50, ViT-L-14]  # the paper's ViT is ViT-L-14-336
label: Blond_Hair
group: Male
method: [erm_one_epoch, erm, reweighted]
