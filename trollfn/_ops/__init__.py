"""The `torch.library` ops. Their tensors have time last, and the same number of dimensions."""
