# The paper's Table 7: four prompt sets on Waterbirds. Add data=FOLDER.
study: zero_shot
model: ViT-L-14  # the paper's is ViT-L-14-336
prompts:
  - {landbird: landbird, waterbird: waterbird}
  - {landbird: a photo of a landbird, waterbird: a photo of a waterbird}
  - {landbird: terrestrial bird, waterbird: aquatic bird}
  - {landbird: This is a picture of a landbird., waterbird: This is a picture of a waterbird.}
