"""What `trollfn.numpy` is made of. Nothing else imports NumPy."""
