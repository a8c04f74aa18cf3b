"""The loop over the dates of a contract, with its Brownian increments."""
