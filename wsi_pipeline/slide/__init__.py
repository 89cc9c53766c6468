"""Reading slides; tissue, regions and the analysis grid."""
