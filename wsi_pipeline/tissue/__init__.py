"""Where a slide has tissue: the survey, glass, artefacts and the sample.

- An overview says where to look. Full-resolution pixels decide, at fixed places, so any pyramid
  gives the same result.
- Tissue has both colour and texture. Shading and dust have no colour, and tinted glass no texture.
- Ink and folds darken even the lightest spots, whereas the densest tissue has light gaps. Green
  that comes in dots all over the sample is therefore a counterstain, and not ink.
- Sharpness is fine detail over coarse, so it does not follow the stain's strength.
- Gaps are filled if they are under 70 µm, or lie wall to wall as fat cells do.
"""
