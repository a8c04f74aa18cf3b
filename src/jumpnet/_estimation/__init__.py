"""Point values with intervals, and the certificate of any callable."""
