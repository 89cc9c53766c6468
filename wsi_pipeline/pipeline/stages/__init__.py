"""The stages of a slide's analysis, in order: fit, detect, measure, score and tabulate."""
