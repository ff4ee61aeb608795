# The paper's Figure 1. Add data=FOLDER, and masks=FOLDER or boxes=TABLE.
study: background_removal
model: [RN50, ViT-B-32, ViT-B-16]
prompts: {landbird: a photo of a landbird, waterbird: a photo of a waterbird}
