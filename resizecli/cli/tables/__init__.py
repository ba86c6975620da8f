"""Tables of boxes, as CSV or JSON."""
