"""The mathematics as immutable data: the equation, its laws and its region."""
