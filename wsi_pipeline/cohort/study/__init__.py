"""The one record of a study: its slides, and all that the user has decided about each."""
