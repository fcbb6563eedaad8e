"""From a public call to an op: binding and checking its arguments, and laying its tensors out."""
