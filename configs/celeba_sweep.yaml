# All 34 attributes against every projection that the data allows.
# Add data=CELEBA irrelevant_images=WATERBIRDS backgrounds=SCENES.
study: visual_distiller
label: table3
group: Male
method: [erm_one_epoch, erm, reweighted]
projection: all
seeds: 5
