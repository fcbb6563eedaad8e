"""What every layer needs at run time: the launch cache, and knowing when torch's dispatcher can be bypassed."""
