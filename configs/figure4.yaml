# The paper's Figure 4: 44² animal and 51² food pairs. These are the study's defaults.
study: promptcraft_grid
model: ViT-B-32
method: paper
template: a photo of a {}
steps: 100
lr: 0.01
cosine_weight: 1
words:
  animals: words/animals.txt
  foods: words/foods.txt
