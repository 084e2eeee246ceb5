"""The epoch loop and everything that is trained with it."""
