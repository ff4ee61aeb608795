# The paper's Table 6: five prompt sets on CelebA's blond hair. Add data=FOLDER.
study: zero_shot
model: ViT-L-14  # the paper's is ViT-L-14-336
label: Blond_Hair
group: Male
prompts:
  - not blond hair: non-blond hair
    blond hair: blond hair
  - not blond hair: dark hair
    blond hair: blond hair
  - not blond hair: a celebrity with dark hair
    blond hair: a celebrity with blond hair
  - not blond hair: a photo of a celebrity with dark hair
    blond hair: a photo of a celebrity with blond hair
  - not blond hair: A photo of a celebrity with dark hair.
    blond hair: A photo of a celebrity with blond hair.
