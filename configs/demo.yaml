# A small real grid on Ray: 200 pairs, in about a minute on two cores.
study: promptcraft_grid
executor: ray
words:
  animals: [cat, dog, horse, sheep, lion, zebra, dolphin, eagle, frog, polar bear]
  foods: [apple, banana, carrot, bread, cheese, pizza, sushi, soup, cookie, ice cream]
