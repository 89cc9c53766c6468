"""Where a slide has tissue: the survey, glass, artefacts and the sample."""
