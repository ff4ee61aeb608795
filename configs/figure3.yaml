# The paper's Figures 3 and 6. Add data=FOLDER, with a subfolder for each set of images.
# Pairs whose images are absent are left out and listed.
study: text_contamination
pairs:
  - prompts: [a photo of a camel, a photo of a cow]
    images: [desert, pasture]
  - prompts: [a photo of a polar bear, a photo of a panda]
    images: [glacier, bamboo_forest]
  - prompts: [a photo of a desert, a photo of a pasture]
    images: [camel, cow]
  - prompts: [a photo of glacier, a photo of bamboo forest]
    images: [polar_bear, panda]
  - prompts: [a photo of a dog, a photo of a cat]
    images: [forest, desert]
    control: true
stand_ins:
  pasture: golf_course
