"""The cohort report."""

MARK = '<meta name="generator" content="wsi-pipeline'


def small_thumbnail(result):
    return None


def render_cohort_report(**kw):
    return MARK + '">'
