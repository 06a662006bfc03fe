"""Building templates. Four front ends share one pipeline, whose steps run in sandboxes."""
