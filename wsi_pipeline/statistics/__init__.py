"""The statistics of a study, in which the patient is the unit: `compare`."""
