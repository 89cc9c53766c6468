"""Reading the results of earlier formats."""
