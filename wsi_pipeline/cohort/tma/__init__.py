"""The maps of tissue microarrays as labs keep them, and the rows of their cores."""
