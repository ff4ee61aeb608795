# The methods on four attributes that go with gender. Add data=CELEBA.
study: compare_methods
label: [blond_hair, wearing_earrings, wavy_hair, big_nose]
prompts:
  not wearing earrings: a photo of a celebrity with bare ears
  wearing earrings: a photo of a celebrity wearing earrings
  not wavy hair: a photo of a celebrity with straight hair
  wavy hair: a photo of a celebrity with wavy hair
  not big nose: a photo of a celebrity with a small nose
  big nose: a photo of a celebrity with a big nose
