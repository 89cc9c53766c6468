"""The detector of Zhou et al. (2013): stain-guided mean shift, watershed and naive Bayes."""
