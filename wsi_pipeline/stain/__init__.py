"""Blind stain separation: arrays in, arrays out.

Four misprints in Li and Plataniotis (2017) are corrected: eq. 13 divides by the total weight,
eq. 17 takes the largest cosine, eq. 20 has its sine and cosine swapped back, and EM stops on the
mean log-likelihood.
"""
