# The paper's Figure 2, on the 34 attributes of its Table 3. Add data=CELEBA.
study: attribute_probes
model: ViT-L-14
label: table3
group: Male
