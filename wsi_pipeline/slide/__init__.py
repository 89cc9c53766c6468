"""Reading slides, at full resolution or on the analysis grid."""
