"""The detector of Zhou et al. (2013): stain-guided mean shift, watershed and naive Bayes.

docs/methods/sgms.md gives the steps. In more detail:

- The channels are the stains, scaled by Otsu's method so that nuclei stand one unit above their
  surroundings. With H-DAB the first is the sum of both.
- Mean shift is one round of eq. 2, over 3 x 3 pixels and three guide colours.
- An outline starts from its hypothesis's ellipse. It is fitted on 16 rays in the filtered image,
  and then on 32 in the unfiltered one.
- The best fit takes its pixels first. A hypothesis loses if better ones cover 30% of it, or if it
  is a small merge that holds a better one.
- A nucleus depends only on the hypotheses that overlap it, however many nuclei touch. So the reach
  is the yardstick's, plus two of the longest nuclei and the filters, which take 86 µm.
"""
