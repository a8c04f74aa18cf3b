"""What everything else stands on: errors, arrays, traced programs, devices and the clock."""
