"""A program's description, the image that is made of it, and the forms in which that is stored."""
