# The paper's Table 2. Add data=WATERBIRDS backgrounds=SCENES, and masks=FOLDER or boxes=TABLE.
study: visual_distiller
model: [RN50, ViT-L-14]  # the paper's ViT is ViT-L-14-336
seeds: 10
