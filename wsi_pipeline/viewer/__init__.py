"""The local server and the page on which results are looked at and reviewed."""
