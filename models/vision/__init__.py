"""Images as the inputs of a network, and the convolutional networks that read them."""
