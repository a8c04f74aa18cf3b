"""Ways to advance paths over an interval. `choice` picks the one that suits a model."""
