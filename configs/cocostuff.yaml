# COCO-Stuff, with the 20 pairs of Singh et al. 2020, who test on val2014. Give data=COCO_FOLDER.
# Their backbone is fine-tuned: on a GPU, add backbone_lr=0.00002.
study: causal_multilabel
year: 2014
resize: crop
pairs:
  - [cup, dining table]
  - [wine glass, person]
  - [handbag, person]
  - [apple, fruit]
  - [car, road]
  - [bus, road]
  - [potted plant, vase]
  - [spoon, bowl]
  - [microwave, oven]
  - [keyboard, mouse]
  - [skis, person]
  - [clock, building-other]
  - [sports ball, person]
  - [remote, person]
  - [snowboard, person]
  - [toaster, ceiling-other]
  - [hair drier, towel]
  - [tennis racket, person]
  - [skateboard, person]
  - [baseball glove, person]
