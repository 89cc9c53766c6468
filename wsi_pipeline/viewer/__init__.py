"""The local server and the page on which results are looked at and reviewed.

The page is plain JavaScript, drawn from the one state in ``page/state.js``.
"""
