"""Ways to advance paths over an interval. `scheme_choice` picks the one that suits a model."""
