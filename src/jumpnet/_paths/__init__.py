"""The one simulator. Labels, estimates, certificates and frozen paths all draw from it."""
