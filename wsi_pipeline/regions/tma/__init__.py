"""Tissue microarrays: finding the cores, and matching them to the map of patients.

1. The cores' diameter is that at which discs stand out most from their rims. Discs are placed
   fullest first, so a torn or fatty core is one, and cores that touch are one each.
2. Whole cores give the tilt, the spacing and a smooth bend, and are sorted into rows and columns.
3. Each alignment and orientation of the map is charged for its mismatches. The best must lead by
   about two, and no part that is out of line may fit as well one step along.
4. Each piece of tissue goes to the nearest place, and only cores that touch are cut apart.
"""
